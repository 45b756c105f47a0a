"""What a run settles before it trains: the cap on its ε, its account, and its noise's key."""

import contextlib
import dataclasses
import shlex
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from filmfed.errors import InputError
from filmfed.files import digest
from filmfed.privacy.guarantee import Guarantee, rounded_up
from filmfed.privacy.plan import Plan
from filmfed.privacy.secret import Secret
from filmfed.runs.account import Account
from filmfed.runs.charges import Charge
from filmfed.runs.naming import binding
from filmfed.runs.run_folder import RunFolder
from filmfed.runs.stored import flags_in_effect, has_results

# The plan stands for these in the key of the noise, so an extended run draws as an unbroken one.
_PLANNED = ("total_rounds", "epochs", "epsilon")
_OF_SCORES = ("test_", "validation_", "evaluator", "metrics", "callback")


def check_epsilon(run: RunFolder, planned: Guarantee | None, *, has_restarted: bool) -> None:
    """Refuses a run that would spend more than --epsilon, or that has no need of a raised one."""
    cap = run.settings.recorded()["epsilon"]
    spent = (planned.hypothetical or planned).epsilon if planned else 0.0
    if spent <= run.raised.get("epsilon", -1):
        check_epsilon_is_kept(run)
    if not (cap and run.resolved and spent > cap):
        return
    cause = "with the noise that it began with"
    if has_restarted:
        cause = "since some of its noise must be drawn again"
    raise InputError(
        f"The run in {run.path} would reach ε = {rounded_up(spent)}, past --epsilon={cap:g}, "
        f"{cause}. To allow that, give --epsilon={rounded_up(spent)} "
        f"--output_dir={shlex.quote(str(run.path))}."
    )


def check_epsilon_is_kept(run: RunFolder) -> None:
    """A larger --epsilon lets a run go further. It never gives that run less noise."""
    if "epsilon" in run.raised:
        now = run.settings.recorded()["epsilon"]
        run.refuse([f"--epsilon was {run.raised['epsilon']} and is now {now}"])


def account_of(run: RunFolder, config: Mapping[str, Any]) -> Account:
    """Returns the account of a run with this `config.json`."""
    cap = getattr(run.settings, "total_epsilon", None)
    return Account(run.path, is_public=config["data"]["is_public"], cap=cap)


@contextlib.contextmanager
def charged(
    run: RunFolder,
    config: dict[str, Any],
    guarantee: Guarantee | None,
    *,
    is_finished: bool = False,
) -> Iterator[Callable[[], dict[str, Any] | None]]:
    """Enters the run in its account and begins it, or refuses it if it would pass the cap.

    Args:
      run: Its folder.
      config: Its next `config.json`.
      guarantee: Of all that it will have released when it ends.
      is_finished: Whether it has ended already, and so spends no more.

    Yields:
      A function that returns the account's total, as `result.json` holds it.
    """
    account, charge = account_of(run, config), Charge.of(run.path.resolve(), config, guarantee)
    charge = dataclasses.replace(charge, is_finished=is_finished)
    if not is_finished:
        charge = account.told_apart(charge, is_begun=bool(run.resolved))
    account.reserve(charge)

    def total() -> dict[str, Any] | None:
        found = account.total_with(charge)
        return dataclasses.asdict(found) if found else None

    try:
        run.begin(config | {"charge": charge.to_dict()})
        yield total
    finally:
        if not has_results(run.path):
            account.cancel(charge)
    account.reserve(dataclasses.replace(charge, is_finished=True))


def secret_of(
    run: RunFolder, plan: Plan | None, facts: Mapping[str, Any], segment: int | None
) -> Secret:
    """Returns the source of a run's noise and sampling.

    Two releases with the same noise could be subtracted, even by someone without --noise_seed. So
    the seed is combined with all that makes one release differ from another.

    Args:
      run: It has begun.
      plan: Without noise, runs with the same seeds share their cohorts, and compare more fairly.
      facts: The digests of its data and its backbone.
      segment: The number of its unbroken run of steps. None for the noise on its scores.
    """
    secret = Secret(getattr(run.settings, "noise_seed", None))
    if not (plan and plan.noise_multiplier):
        return secret
    flags = flags_in_effect(run.config)
    settings = {name: flags[name] for name in binding(run.settings) if name not in _PLANNED}
    inputs = {
        name: value
        for name, value in {**facts, **run.config["parts"]}.items()
        if segment is None or not name.startswith(_OF_SCORES)
    }
    return secret.branch(digest(settings, inputs), plan.noise_key(), str(segment))
