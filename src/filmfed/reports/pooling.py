"""Pools runs over seeds into settings, names them, and chooses among them on validation data."""

import collections
import dataclasses
import json
import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from filmfed.imagesets.settings import DataSettings, PartitionSettings
from filmfed.models.catalog import BackboneSettings
from filmfed.privacy.guarantee import rounded_up
from filmfed.reports.names import flags_in_words, in_words, variants_in_words
from filmfed.reports.runs import SPLITS, Run
from filmfed.runs.budget_levels import budget_level

# Settings that agree in all of these answer the same question, and compete with each other.
QUESTION = ["command", "dataset", "backbone", "adaptation", "method", "shots", "level"]
TRAINING = ("fl-train", "train", "probe")  # Of attacks and audits, no variant is the best.
NOISE_ERRORS = {f"{x}_noise_error": f"{x}.standard_error" for x in ("test", "validation")}
_DATA = [*DataSettings.names(), *PartitionSettings.names(), "num_examples"]


def pool(runs: Sequence[Run], problems: dict[Path, str]) -> pd.DataFrame:
    """Returns a data frame with a row for each setting: the runs that differ only in seed.

    Its column `runs` lists them, and `level` is their ε. A column `x_words` is column `x` as the
    page and the figures show it. Copies of a run count once, and are added to `problems`.
    """
    pools: dict[str, list[Run]] = collections.defaultdict(list)
    runs = _with_versions(runs, "data_version", _named_data)
    for run in _with_versions(runs, "weights_version", _named_weights):
        delta = run.guarantee.delta if run.guarantee else None
        privacy = [level(run), delta, run.mechanism]
        identity = [run.command, run.dataset, run.population, privacy, run.acting]
        members = pools[json.dumps(identity, sort_keys=True)]
        if original := next((other for other in members if _is_copy(run, other)), None):
            problems[run.path] = f"The same seed and scores as {original.path}, so it counts once."
        else:
            members.append(run)
    settings = pd.DataFrame(map(_row, pools.values()))
    _qualify(settings, "dataset", ["command", "dataset"], [*_DATA, "data_version"])
    _qualify(settings, "backbone", ["dataset", "backbone"], ["image_size", "weights_version"])
    settings = settings.sort_values(QUESTION, ignore_index=True)
    settings.insert(0, "setting", [f"#{index + 1}" for index in settings.index])
    return _choose(settings)


def _named_data(run: Run) -> tuple[list[Any], dict[str, Any]]:
    return [run.dataset, *map(run.acting.get, _DATA)], run.data_digests


def _named_weights(run: Run) -> tuple[list[Any], dict[str, Any]]:
    """The digest also covers the architecture and the precision, so their flags are in the name."""
    flags = [*BackboneSettings.names(), "mixed_precision", "parts"]
    digests = {"weights": run.weights_digest} if run.weights_digest else {}
    return [run.acting.get(flag) or None for flag in flags], digests


def _with_versions(
    runs: Sequence[Run], flag: str, named: Callable[[Run], tuple[list[Any], dict[str, Any]]]
) -> list[Run]:
    """Adds a numbered `flag` to the acting flags of runs that read other things under one name.

    A file may have changed between two runs, and data from Python has no name. `named` returns a
    run's name for the thing, and its digests. Older runs lack some digests, so only those that both
    runs have can tell them apart.
    """
    by_name: dict[str, list[dict[str, Any]]] = collections.defaultdict(list)
    numbered = []
    for run in runs:
        name, digests = named(run)
        versions = by_name[repr(name)]
        agrees = [known | digests == digests | known for known in versions]
        if not any(agrees):
            versions.append({})
        index = [*agrees, True].index(True)
        versions[index] |= digests
        numbered.append((run, index + 1, versions))
    return [
        dataclasses.replace(run, acting=run.acting | {flag: number}) if len(versions) > 1 else run
        for run, number, versions in numbered
    ]


def level(run: Run) -> float:
    """Returns an upper bound on a run's ε that its seeds share, or infinity without privacy."""
    if run.guarantee is None:
        return math.inf
    return budget_level(run.guarantee.epsilon, run.settings.get("epsilon"))


def privacy_label(epsilon: float) -> str:
    """Returns "not private", or a label such as "ε = 8" that is rounded up."""
    return "not private" if epsilon == math.inf else f"ε = {rounded_up(float(epsilon))}"


def values(runs: Iterable[Run], name: str) -> list[float]:
    """Returns each run's result `name`, such as "test.accuracy", or NaN where it has none."""
    return [run.numbers.get(name, math.nan) for run in runs]


def half_width(deviation: Any, count: Any) -> Any:
    """Returns half the width of Student's 95% interval of a mean, or NaN for one sample."""
    return deviation / np.sqrt(count) * stats.t.ppf(0.975, count - 1)


def estimate(column: str, runs: Iterable[Run], name: str) -> dict[str, float]:
    """Returns the cells `column` and `column_interval` for the mean of the runs' result `name`."""
    samples = values(runs, name)
    interval = half_width(np.std(samples, ddof=1), len(samples)) if len(samples) > 1 else math.nan
    return {column: float(np.mean(samples)), f"{column}_interval": float(interval)}


def weakest(runs: Iterable[Run]) -> Run:
    """Returns the run with the largest ε, which is infinite without privacy."""
    return max(runs, key=lambda run: run.guarantee.epsilon if run.guarantee else math.inf)


def _is_copy(run: Run, other: Run) -> bool:
    def outcome(run: Run) -> Any:
        scores = (*SPLITS, "attack", "audit")
        numbers = {name: value for name, value in run.numbers.items() if name.startswith(scores)}
        return run.settings.get("seed"), numbers

    return outcome(run) == outcome(other)


def _row(runs: list[Run]) -> dict[str, Any]:
    first, flags = runs[0], runs[0].settings
    guarantees = [run.guarantee for run in runs if run.guarantee]
    hypothetical = [each.hypothetical.epsilon for each in guarantees if each.hypothetical]
    scored = [(name, f"{split}.{name}") for split in SPLITS for name in ("macro_ap", "f1")]
    metric = next((name for name, number in scored if number in first.numbers), "accuracy")
    altered = {
        field.name: flags[field.name]
        for field in dataclasses.fields(BackboneSettings)
        if field.name not in ("model_type", "image_size")
        and flags.get(field.name, field.default) != field.default
    }
    command = "train (audit)" if first.audit and first.command == "train" else first.command
    backbone = str(flags["model_type"] or "own features")
    method = _method(first)
    adaptation = str(flags.get("adaptation") or "head")
    row = {
        "runs": runs,
        "seeds": len(runs),
        "command": command,
        "dataset": first.dataset,
        "backbone": _with(backbone, spelled(altered)),
        "adaptation": adaptation,
        "method": ", ".join(method),
        "command_words": in_words("command", command),
        "dataset_words": in_words("dataset", first.dataset),
        "backbone_words": _with(in_words("backbone", backbone), flags_in_words(altered)),
        "adaptation_words": in_words("adaptation", adaptation),
        "method_words": ", ".join(in_words("method", part) for part in method),
        "shots": pd.to_numeric(flags.get("examples_per_class") or math.nan, errors="coerce"),
        "population": first.population,
        "level": level(first),
        "privacy": privacy_label(level(first)),
        "epsilon": max((each.epsilon for each in guarantees), default=math.inf),
        "delta": max((each.delta for each in guarantees), default=math.nan),
        "hypothetical_epsilon": max(hypothetical, default=math.nan),
        "metric": metric,
        "test_median": np.median(values(runs, f"test.{metric}")),
    }
    for split in SPLITS:
        row |= estimate(split, runs, f"{split}.{metric}")
    for column, number in NOISE_ERRORS.items():
        row[column] = np.mean(values(runs, number))
    return row


def _method(run: Run) -> list[str]:
    """Returns the algorithm, and each of its parts that is not the usual one."""
    flags = run.acting
    usual_mechanism = "tree" if flags.get("algorithm") == "dp_ftrl" else "gaussian"
    parts = [flags.get("algorithm") or flags.get("method")]
    if flags.get("head"):
        parts.append(f"{flags['head']} head")
    if flags.get("private_normalization"):
        parts.append("private normalisation")
    if run.mechanism not in (None, usual_mechanism):
        parts.append(f"{run.mechanism} noise")
    if flags.get("client_rule") != "sgd":
        parts.append(flags.get("client_rule"))
    if flags.get("compression") != "none":
        parts.append(flags.get("compression"))
    return [str(part) for part in parts if part]


def spelled(flags: dict[str, Any]) -> str:
    """Returns the flags that are set, as "name=value" joined by commas."""
    return ", ".join(f"{name}={value}" for name, value in flags.items() if value is not None)


def _with(name: str, details: str) -> str:
    return f"{name} ({details})" if details else name


def differences(group: pd.DataFrame, among: Sequence[str] | None = None) -> list[dict[str, Any]]:
    """Returns each setting's values of the flags that vary in the group, `among` these or all."""
    flags = [runs[0].acting for runs in group.runs]
    names = dict.fromkeys(name for each in flags for name in each) if among is None else among
    varied = [name for name in names if len({repr(each.get(name)) for each in flags}) > 1]
    return [{name: each[name] for name in varied if each.get(name) is not None} for each in flags]


def _qualify(settings: pd.DataFrame, column: str, by: list[str], flags: list[str]) -> None:
    """Tells apart things that have the same name, by those of the flags that are not off."""
    for _, group in settings.groupby(by):
        found = [
            {name: value for name, value in each.items() if value != 0}
            for each in differences(group, flags)
        ]
        for name, spell in ((column, spelled), (f"{column}_words", flags_in_words)):
            settings.loc[group.index, name] = list(map(_with, group[name], map(spell, found)))


def _choose(settings: pd.DataFrame) -> pd.DataFrame:
    """Adds `variant`, and `choice`: "only", "best", "beaten", or "open" if nothing can decide."""
    settings = settings.assign(variant="", variant_words="", choice="only")
    for _, variants in settings.groupby(QUESTION, dropna=False):
        if len(variants) == 1:
            continue
        found = differences(variants)
        settings.loc[variants.index, "variant"] = list(map(spelled, found))
        settings.loc[variants.index, "variant_words"] = variants_in_words(found)
        is_fair = len(variants[["delta", "population"]].drop_duplicates()) == 1
        if is_fair and variants.command.iloc[0] in TRAINING and variants.validation.notna().all():
            settings.loc[variants.index, "choice"] = "beaten"
            settings.loc[best_on_validation(variants), "choice"] = "best"
        else:
            settings.loc[variants.index, "choice"] = "open"
    return settings


def best_on_validation(rivals: pd.DataFrame) -> int:
    """Returns the index of the setting with the best mean validation score.

    A seed may hold out other users, so only the seeds that all rivals ran count, if there are any.
    The winner of `fl-sweep --tune_grid`, which alone ran more seeds, thus wins here too.
    """
    shared = set.intersection(*({run.settings.get("seed") for run in runs} for runs in rivals.runs))

    def score(row: Any) -> float:
        runs = [run for run in row.runs if run.settings.get("seed") in shared] or row.runs
        return float(np.mean(values(runs, f"validation.{row.metric}")))

    return max(rivals.itertuples(), key=score).Index


def contenders(settings: pd.DataFrame, *commands: str) -> pd.DataFrame:
    """Returns the settings of these commands that no variant beats on validation data.

    Where nothing can decide between variants, `method` also names the variant.
    """
    kept = settings[settings.command.isin(commands) & (settings.choice != "beaten")]
    is_open = kept.choice == "open"
    return kept.assign(
        method=kept.method.mask(is_open, kept.method + " (" + kept.variant + ")"),
        method_words=kept.method_words.mask(
            is_open, kept.method_words + " (" + kept.variant_words + ")"
        ),
    )
