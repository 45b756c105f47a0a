"""Accounts across runs. The runs in one parent folder that share their data are one account.

Each run's `config.json` holds its charge. A hidden file in the parent folder holds a copy, and the
caps, so that deleting a run does not undo what it spent.
"""

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from filmfed.console import log
from filmfed.errors import InputError
from filmfed.files import locked, read_json, to_json, write_atomically
from filmfed.privacy.guarantee import rounded_up
from filmfed.runs import stored
from filmfed.runs.charges import Charge, Total, is_charged, new_id

_BOOK = ".filmfed-accounts-{}.json"  # One for each owner, since others cannot read or replace it.


@dataclasses.dataclass
class _Book:
    """What a parent folder remembers. Of several caps on the same data, the last holds."""

    charges: dict[str, Charge] = dataclasses.field(default_factory=dict)
    caps: list[dict[str, Any]] = dataclasses.field(default_factory=list)

    @classmethod
    def read(cls, parent: Path) -> "_Book":
        book = cls()
        for path in sorted(parent.glob(_BOOK.format("*"))):
            if os.access(path, os.R_OK):
                content = read_json(path)
                book.charges |= {each["id"]: Charge.from_dict(each) for each in content["charges"]}
                book.caps += [cap for cap in content["caps"] if cap not in book.caps]
        return book

    def write(self, parent: Path) -> None:
        charges = [charge.to_dict() for charge in self.charges.values()]
        content = to_json({"charges": charges, "caps": self.caps})
        write_atomically(parent / _BOOK.format(os.getuid()), content)

    def cap_on(self, keys: Iterable[str]) -> float | None:
        caps = [float(cap["epsilon"]) for cap in self.caps if set(cap["keys"]).intersection(keys)]
        return caps[-1] if caps else None


class Account:
    """The account of one run.

    Args:
      folder: The run's. The runs of a sweep count as if they lay where the sweep does.
      is_public: Whether its data is a public set, which has an account only under a cap.
      cap: The run's --total_epsilon.
    """

    def __init__(self, folder: Path, *, is_public: bool, cap: float | None) -> None:
        self._folder, self._is_public, self._cap = folder.resolve(), is_public, cap
        parent = self._folder.parent
        config = _config_in(parent)
        self._parent = parent.parent if config and stored.holds_many_runs(config) else parent

    def total_with(self, charge: Charge) -> Total | None:
        """Returns the account's total with this charge. Nothing is written."""
        book = _Book.read(self._parent)
        if not self._is_kept(book, charge):
            return None
        runs = [
            (folder, config) for folder, config in _runs_in(self._parent) if folder != self._folder
        ]
        known = [config["data"]["keys"] for _, config in runs]
        keys = _linked(charge.keys, known + [each.keys for each in book.charges.values()])
        found = [Charge.read(*run) for run in runs if keys.intersection(run[1]["data"]["keys"])]
        remembered = [each for each in book.charges.values() if keys.intersection(each.keys)]
        charges = _distinct([*remembered, *found, charge])
        return Total.of(charges, self._cap or book.cap_on(keys))

    def check(self, charge: Charge) -> Total | None:
        """Returns the total with this charge, or refuses a charge that would pass the cap."""
        total = self.total_with(charge)
        if total and total.cap and total.epsilon > total.cap:
            raise InputError(
                f"This run would take the total of the runs on this data in {self._parent} to "
                f"ε = {rounded_up(total.epsilon)}, past --total_epsilon={total.cap:g}. Lower "
                f"--epsilon, or give a larger --total_epsilon. `budget {self._parent}` lists them."
            )
        return total

    def reserve(self, charge: Charge) -> None:
        """Checks and enters a charge in one step, so that runs side by side keep to one cap."""
        if self._cap:
            with self._book(charge) as book:
                cap = {"keys": list(charge.keys), "epsilon": self._cap}
                book.caps = [each for each in book.caps if each != cap] + [cap]
        with self._book(charge) as book:
            if not charge.is_finished:
                self.check(charge)
            book.charges[charge.id] = charge

    def cancel(self, charge: Charge) -> None:
        """Takes back the charge of a run that failed before it wrote anything."""
        with self._book(charge) as book:
            book.charges.pop(charge.id, None)

    def told_apart(self, charge: Charge, *, is_begun: bool) -> Charge:
        """Returns the charge of a run that is about to train, with a new id if its own is in use.

        That is so for a copy of another run's folder, and for a finished one that was emptied.
        """
        if not (known := _Book.read(self._parent).charges.get(charge.id)):
            return charge
        is_a_copy = known.folder != charge.folder and os.path.exists(known.folder)
        if is_a_copy or (known.is_finished and not is_begun):
            return dataclasses.replace(charge, id=new_id())
        return charge

    def _is_kept(self, book: _Book, charge: Charge) -> bool:
        return bool(not self._is_public or self._cap or book.cap_on(charge.keys))

    @contextlib.contextmanager
    def _book(self, charge: Charge) -> Iterator[_Book]:
        """Yields the book under a lock, and then writes it, unless there is none to keep."""
        if not self._is_kept(_Book.read(self._parent), charge):
            yield _Book()
        elif os.access(self._parent, os.W_OK):
            with locked(lock := self._parent / f"{_BOOK.format(os.getuid())}.lock"):
                lock.touch()  # Its first time would show how long a charged search took.
                book = _Book.read(self._parent)
                yield book
                book.write(self._parent)
        elif self._cap:
            raise InputError(f"--total_epsilon is kept in {self._parent}, where you cannot write.")
        else:
            yield _Book()


def charges_under(tops: Sequence[str]) -> list[Charge]:
    """Returns the charges of the runs at or under these folders, and of deleted runs there."""
    remembered: list[Charge] = []
    found: list[Charge] = []
    for folder, files in stored.folders_under(tops):
        remembered += _Book.read(folder).charges.values()
        if stored.CONFIG in files and stored.has_results(folder) and _is_a_run(folder):
            config = stored.read_config(folder)
            found += [Charge.read(folder, config)] if is_charged(config) else []
    return _distinct([*remembered, *found])


def by_data(charges: Sequence[Charge]) -> list[list[Charge]]:
    """Returns the charges in groups that share their data."""
    groups, left = [], list(charges)
    while left:
        first = left.pop(0)
        keys = _linked(first.keys, [charge.keys for charge in left])
        groups.append([first, *(charge for charge in left if keys.intersection(charge.keys))])
        left = [charge for charge in left if not keys.intersection(charge.keys)]
    return groups


def _distinct(charges: Iterable[Charge]) -> list[Charge]:
    """One for each run. Where a copy of a run was extended, that is the dearer one."""
    by_id: dict[str, Charge] = {}
    for charge in charges:
        if charge.id not in by_id or charge.cost.epsilon >= by_id[charge.id].cost.epsilon:
            by_id[charge.id] = charge
    return list(by_id.values())


def _linked(keys: Iterable[str], others: Sequence[Sequence[str]]) -> set[str]:
    """Returns these keys, and those of all data that shares a key with them, however indirectly."""
    linked = set(keys)
    while more := {key for each in others if linked.intersection(each) for key in each} - linked:
        linked |= more
    return linked


def _is_a_run(folder: Path) -> bool:
    """Other programs write a `config.json` too."""
    marks = (stored.LEDGER, stored.METRICS, stored.RESULT, "checkpoints")
    return any(os.path.exists(folder / name) for name in marks)


def _config_in(folder: Path) -> dict[str, Any] | None:
    if not os.access(folder / stored.CONFIG, os.R_OK):
        return None
    try:
        return stored.read_config(folder)
    except InputError as error:
        if (folder / stored.LEDGER).exists():
            log.warning("%s The total ε may leave that run out.", error)
        return None


def _runs_in(parent: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yields each run there that has spent anything, with its `config.json`."""
    for path in sorted(parent.glob(f"*/{stored.CONFIG}")):
        if not (config := _config_in(folder := path.parent)):
            continue
        if stored.holds_many_runs(config):
            yield from _runs_in(folder)
        elif is_charged(config) and stored.has_results(folder):
            yield folder.resolve(), config
