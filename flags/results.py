"""Results, as they go to standard output. They are for the run's owner, so scores are exact."""

from collections.abc import Iterator, Mapping
from typing import Any

from filmfed.privacy.guarantee import NOT_PRIVATE, Guarantee, cautions, rounded_up
from filmfed.runs.history import Result
from filmfed.runs.migrations import HEADLINE
from filmfed.runs.run_folder import EXTENDED
from filmfed.runs.stored import MODEL_CARD, RELEASE, read_config
from filmfed.spec.grid import as_flags

REFUTED = FAILED_RUNS = 1
_SCORES = {"accuracy": "accuracy", "macro_ap": "macro average precision"}


def _scores(result: Mapping[str, Any]) -> Iterator[str]:
    for split in ("test", "validation"):
        for name, words in _SCORES.items():
            if (score := (result.get(split) or {}).get(name)) is not None:
                zero_shot = result[split].get(f"zero_shot_{name}")
                before = "" if zero_shot is None else f" ({zero_shot:.1%} from the names alone)"
                yield f"{split} {words} {score:.1%}{before}"


def _caveats(privacy: Mapping[str, Any]) -> list[str]:
    """The notes on why an ε may not hold. They come last."""
    notes = privacy["notes"]
    starts = [at for at, note in enumerate(notes) if note.startswith((EXTENDED, HEADLINE))]
    return list(notes[min(starts, default=len(notes)) :])


def privacy_lines(privacy: Mapping[str, Any] | None) -> list[str]:
    """Returns a guarantee in brief: its ε and δ, whom they protect, and any doubt about them."""
    if not privacy:
        return [NOT_PRIVATE]
    guarantee = Guarantee.from_dict(dict(privacy))
    facts, units = guarantee.public_facts, f"{guarantee.unit}s"
    whom = f"each {guarantee.unit}"
    if facts and facts.draws:
        whom = f"each of the {facts.population:,} {units} given by {' and '.join(facts.draws)}"
    elif facts and guarantee.file_epsilon is None:
        whom = f"each of the {facts.population:,} {units} that it was trained on"
    first = (
        f"Privacy of the trained model: ε = {rounded_up(guarantee.epsilon)} at "
        f"δ = {guarantee.delta:.6g}, for {whom}."
    )
    return [first, *(f"  {line}" for line in (*cautions(guarantee), *_caveats(privacy)))]


def _print_account(account: dict[str, Any] | None) -> None:
    from filmfed.runs.charges import Total  # SciPy is too slow to import for --help.

    if account:
        print(f"Account: {Total.from_dict(account).sentence()}")


def print_run(result: Result) -> int:
    """Prints the score, the guarantee, the account and the release. Returns the exit status."""
    from filmfed.runs.release import why_no_release

    if scores := ", ".join(_scores(result)):
        print(f"Score: {scores}.")
    if audit := result.get("audit"):
        from filmfed.privacy.auditing.lower_bound import Audit

        print(Audit(**{**audit, "stated_epsilon": float(audit["stated_epsilon"])}))
    print(*privacy_lines(result["privacy"]), sep="\n")
    _print_account(result["account"])
    if reason := why_no_release(read_config(result.folder), result):
        print(f"Release: there is none, since {reason}.")
    else:
        privacy = result["privacy"]
        verdict = "is safe to publish"
        if HEADLINE in privacy["notes"]:
            verdict = "may not be safe to publish, for the reasons above"
        elif privacy["noise_seeded"]:
            verdict += " only if nobody can guess --noise_seed"
        release = result.folder / RELEASE
        print(f"Release: {release} {verdict}. Its {MODEL_CARD} has the full statement.")
    return REFUTED if audit and audit["verdict"] == "violated" else 0


def print_sweep(result: Mapping[str, Any]) -> int:
    """Prints any failures, the table, each ε's best setting and the account. Returns the status."""
    from filmfed.flags.sweep_table import print_tables  # SciPy is too slow to import for --help.

    for run in result["runs"]:
        if "error" in run:
            print(f"{run['output_dir']}: FAILED: {run['error']}")
        elif notes := run["privacy"] and _caveats(run["privacy"]):
            print(f"{run['output_dir']}:", *notes, sep="\n  ")
    print_tables(result["runs"])
    winners = result.get("best_by_budget", [])
    for best in (best for best in winners if best["rivals"]):
        budget = f" at ε = {rounded_up(best['epsilon'])}" if best["delta"] else " without privacy"
        among = budget if len(winners) > 1 else ""
        print(f"Best on validation data{among}: {as_flags(best['settings'])}")
    accounts = [run["account"] for run in result["runs"] if run.get("account")]
    _print_account(max(accounts, key=lambda account: account["runs"], default=None))
    if not accounts:
        print("Each ε is that of one run alone. `budget` gives the total of the sweep's folder.")
    return FAILED_RUNS if any("error" in run for run in result["runs"]) else 0
