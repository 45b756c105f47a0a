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
from filmfed.runs.run_folder import RunFolder
from filmfed.runs.stored import has_results
from filmfed.spec.request import Request

_OF_SCORES = ("test_", "validation_", "evaluator", "metrics")


def check_epsilon(
    run: RunFolder, request: Request, planned: Guarantee | None, *, has_restarted: bool
) -> None:
    """Refuses a run that would spend more than --epsilon, or that has no need of a raised one."""
    cap = request.config.value_of("epsilon")
    spent = (planned.hypothetical or planned).epsilon if planned else 0.0
    if spent <= run.raised.get("epsilon", -1):
        check_epsilon_is_kept(run, request)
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


def check_epsilon_is_kept(run: RunFolder, request: Request) -> None:
    """Refuses a raised --epsilon. It can let a run go further, but never gives it less noise."""
    if "epsilon" in run.raised:
        now = request.config.value_of("epsilon")
        run.refuse([f"--epsilon was {run.raised['epsilon']} and is now {now}"])


def account_of(run: RunFolder, request: Request, config: Mapping[str, Any]) -> Account:
    """Returns the account of a run with this `config.json`."""
    cap = request.execution.total_epsilon
    return Account(run.path, is_public=config["data"]["is_public"], cap=cap)


@contextlib.contextmanager
def charged(
    run: RunFolder,
    request: Request,
    config: dict[str, Any],
    guarantee: Guarantee | None,
    *,
    is_finished: bool = False,
) -> Iterator[Callable[[], dict[str, Any] | None]]:
    """Enters the run in its account and begins it, or refuses it if it would pass the cap.

    Args:
      run: Its folder.
      request: It has the cap.
      config: Its next `config.json`.
      guarantee: Of all that it will have released when it ends.
      is_finished: Whether it has ended already, and so spends no more.

    Yields:
      A function that returns the account's total, as `result.json` holds it.
    """
    account = account_of(run, request, config)
    charge = Charge.of(run.path.resolve(), config, guarantee)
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
    run: RunFolder,
    request: Request,
    plan: Plan | None,
    facts: Mapping[str, Any],
    segment: int | None,
) -> Secret:
    """Returns the source of a run's noise and sampling.

    Two releases with the same noise could be subtracted, even by someone without --noise_seed. So
    the seed is combined with all that makes one release differ from another.

    Args:
      run: It has begun.
      request: Its flags.
      plan: Without noise, runs with the same seeds share their cohorts, and compare more fairly.
      facts: The digests of its data and its backbone.
      segment: The number of its unbroken run of steps. None for the noise on its scores.
    """
    secret = Secret(request.execution.noise_seed)
    if not (plan and plan.noise_multiplier):
        return secret
    inputs = {
        name: value
        for name, value in {**facts, **run.config["parts"]}.items()
        if segment is None or not name.startswith(_OF_SCORES)
    }
    return secret.branch(digest(request.noise_key(), inputs), plan.noise_key(), str(segment))
