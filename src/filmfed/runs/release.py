"""All that may leave a run. The model card and every export are made from it, and nothing else."""

import dataclasses
import math
from pathlib import Path
from typing import Any, Self

from filmfed.errors import InputError
from filmfed.files import read_json, to_json, write_atomically
from filmfed.privacy.guarantee import Guarantee
from filmfed.runs import stored
from filmfed.runs.charges import Total
from filmfed.runs.checkpoints import Arrays, holds_arrays, load_arrays, save_arrays
from filmfed.runs.disclosure import shareable_flags, shareable_scores, why_uncovered
from filmfed.runs.migrations import migrated_model

PRIVACY = "privacy.json"
_SCORES = ("accuracy", "macro_ap", "f1", "calibration_error", "standard_error")
_FACTS = ("population", "model_type", "image_size")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Release:
    """What ε covers, and the public facts.

    Attributes:
      weights: The trained ones.
      model: How to build the network around them, and the names of its classes.
      guarantee: None for a run without privacy.
      account: The total of all the runs on its data, unless that data is public.
      scores: By split, and then by name. None is about one user or one class.
      run: The command, its flags and a few public facts. Empty if its `config.json` was lost.
    """

    weights: Arrays
    model: dict[str, Any]
    guarantee: Guarantee | None
    account: Total | None = None
    scores: dict[str, dict[str, float]] = dataclasses.field(default_factory=dict)
    run: dict[str, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Returns the release of a finished run's folder, or of a folder that `write` made."""
        if not (folder / stored.WEIGHTS).is_file() or not any(
            (folder / name).is_file() for name in (stored.RESULT, PRIVACY)
        ):
            raise InputError(f"{folder} is not a finished run of fl-train, train or probe.")
        weights, notes = load_arrays(folder / stored.WEIGHTS)
        is_a_run = (folder / stored.RESULT).is_file()
        facts = _taken_from_run(folder) if is_a_run else read_json(folder / PRIVACY)
        account, scores, run = (facts.pop(name) for name in ("account", "scores", "run"))
        return cls(
            weights=weights,
            model=migrated_model(notes, run.get("flags", {}))[0],
            guarantee=Guarantee.from_dict(facts) if "delta" in facts else None,
            account=Total.from_dict(account) if account else None,
            scores=scores,
            run=run,
        )

    def write(self, folder: Path, model_card: str, *, shared: bool) -> None:
        """Writes the weights, the card and `privacy.json`. Unless `shared`, only for the owner."""
        privacy = self.guarantee.to_dict() if self.guarantee else {"epsilon": math.inf}
        account = dataclasses.asdict(self.account) if self.account else None
        facts = privacy | {"account": account, "scores": self.scores, "run": self.run}
        folder.mkdir(mode=0o777 if shared else 0o700, exist_ok=True)
        # The weights come last, so that a crash never leaves them beside a smaller ε than theirs.
        write_atomically(folder / PRIVACY, to_json(facts), shared=shared)
        write_atomically(folder / stored.MODEL_CARD, model_card, shared=shared)
        if not holds_arrays(folder / stored.WEIGHTS, self.weights, self.model):
            save_arrays(folder / stored.WEIGHTS, self.weights, self.model, shared=shared)

    @property
    def full_guarantee(self) -> Guarantee | None:
        """The guarantee, with the account's total among its notes."""
        if self.guarantee and self.account:
            return self.guarantee.noting(self.account.sentence())
        return self.guarantee


def backbone_path(folder: Path) -> str | None:
    """Returns a run's --restore_model_path. Its owner's folder has that, and a release does not."""
    run = folder.parent.parent if folder.parent.name == stored.EARLIER else folder
    resolved = stored.read_config(run)["resolved"] if (run / stored.CONFIG).exists() else {}
    return migrated_model(load_arrays(folder / stored.WEIGHTS)[1], {})[1] or resolved.get(
        "backbone_path"
    )


def why_no_release(config: stored.Stored, result: stored.Stored) -> str | None:
    """Returns why a finished run has nothing that is safe to publish, as a clause."""
    return why_uncovered(config) if result["privacy"] else "it has no privacy"


def _taken_from_run(folder: Path) -> dict[str, Any]:
    """Returns what `privacy.json` holds. Each entry is picked by name, so no new one slips in."""
    result = stored.read_result(folder)
    facts = {**(result["privacy"] or {}), "account": result.get("account"), "scores": {}, "run": {}}
    if not (folder / stored.CONFIG).exists():
        return facts
    config = stored.read_config(folder)
    for split, scores in shareable_scores(config, result).items():
        if scores:
            facts["scores"][split] = {x: scores[x] for x in _SCORES if scores.get(x) is not None}
    facts["run"] = {
        "command": config["command"],
        "flags": shareable_flags(config),
        "auto": config["resolved"].get("auto", {}),
        **{name: config["resolved"].get(name) for name in _FACTS},
        "has_own_parts": bool(config.get("parts")),
        "was_extended": bool(config["history"]["extended_from"]),
        "filmfed": config["versions"]["filmfed"],
    }
    return facts
