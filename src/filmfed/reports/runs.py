"""Finds and reads run folders. One that cannot be used becomes a problem to list, not an error."""

import dataclasses
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from filmfed.errors import InputError
from filmfed.privacy.auditing.lower_bound import Audit
from filmfed.privacy.guarantee import Guarantee
from filmfed.reports import shareable
from filmfed.reports.tables import encodable, printable
from filmfed.runs.disclosure import is_protected
from filmfed.runs.migrations import corrections
from filmfed.runs.stored import (
    CONFIG,
    DAMAGE,
    METRICS,
    RESULT,
    flags_in_effect,
    folders_under,
    holds_many_runs,
    read_config,
    read_result,
)
from filmfed.spec.stored import acting_flags

SPLITS = ("test", "validation", "train")
_SEEDS = ("seed", "client_datasets_random_seed")
UNFINISHED = "Unfinished: it has no result. The same command resumes it."


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Run:
    """Holds what the report knows of a finished run.

    Attributes:
      name: What the report calls its folder.
      settings: Its flags, with the model type and image size as resolved.
      acting: The flags that could change its model, other than seeds, at their values in effect.
        Runs are compared by these.
      data_digests: Those of its data that no seed affects. They are private, and never shown.
      weights_digest: That of its backbone, unless the seed drew its weights. It is never shown.
      left_to_auto: The flags whose values `auto` chose.
      mechanism: The name of what added its noise, if it is private.
      trust: Whom that mechanism must trust, in a sentence, if the result says.
      numbers: Its results by name, such as "test.accuracy" or "attack.online.auc".
      class_scores: The test accuracy of each class, or the average precision of each label.
      confusion: Test examples by true class (rows) and predicted class, where they were stored.
      user_deciles: The deciles of test users' scores, lowest first, where users are known.
      users_by_examples: Their mean score, in bins of a user's number of examples.
      roc_curves: False and true positive rates, by form of attack.
      metrics: A row a round, epoch or step, which the first column counts.
      corrections: Why its ε may not hold, if an earlier release began it.
    """

    path: Path
    name: str
    command: str
    settings: dict[str, Any]
    acting: dict[str, Any]
    dataset: str
    data_digests: dict[str, Any]
    weights_digest: str | None
    left_to_auto: frozenset[str]
    population: int | None
    guarantee: Guarantee | None
    mechanism: str | None
    trust: str
    audit: Audit | None
    numbers: dict[str, float]
    class_scores: dict[str, float]
    confusion: pd.DataFrame
    user_deciles: pd.Series
    users_by_examples: pd.DataFrame
    roc_curves: dict[str, pd.DataFrame]
    metrics: pd.DataFrame
    corrections: tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class Found:
    """Holds the runs and the problems that were found under some folders.

    Attributes:
      runs: The finished runs.
      problems: What is wrong with each other folder. Causes may name private things.
      hides: Whether the report must keep to what may be shared, since some run is protected.
    """

    runs: list[Run]
    problems: dict[Path, str]
    hides: bool

    def name_of(self, folder: Path) -> str:
        """Returns what the report calls a folder: its path, or its name if paths are hidden."""
        return printable(shareable.folder_name(folder) if self.hides else folder)


def read_runs(folders: Iterable[str], *, owner_only: bool = False) -> Found:
    """Returns the runs under the folders. Unless `owner_only`, they hold what may be shared."""
    paths = [path for path, files in folders_under(folders) if CONFIG in files or RESULT in files]
    found = Found([], {}, hides=not owner_only and any(map(_may_be_protected, paths)))
    failures: dict[Path, str] = {}
    aliases = shareable.Aliases()
    for path in paths:
        try:
            config = encodable(read_config(path))
            if not (path / RESULT).exists():
                found.problems[path] = UNFINISHED
            elif holds_many_runs(config):
                failures |= _failures(path)
            else:
                config = aliases.applied(config) if found.hides else config
                found.runs.append(_read_run(path, config, found))
        except InputError as error:
            found.problems[path] = str(error)
        except DAMAGE as error:
            found.problems[path] = f"Damaged ({type(error).__name__}: {error})."
    finished = {run.path for run in found.runs}
    found.problems.update({path: why for path, why in failures.items() if path not in finished})
    return found


def _may_be_protected(path: Path) -> bool:
    try:
        config = read_config(path)
        result = read_result(path) if (path / RESULT).exists() else None
        if not (result and holds_many_runs(config)):
            return is_protected(config, result)
        # A sweep's runs speak for themselves, but a failed one may have left no folder.
        return any("error" in run for run in result["runs"]) and is_protected(config, None)
    except (InputError, *DAMAGE):
        return True


def _failures(sweep: Path) -> dict[Path, str]:
    """A sweep records folders as they were named from where it ran, and may have moved since."""
    points = read_result(sweep)["runs"]
    return {
        sweep / Path(point["output_dir"]).name: f"Failed: {point['error']}"
        for point in points
        if "error" in point
    }


def _read_run(path: Path, config: dict[str, Any], found: Found) -> Run:
    result = encodable(read_result(path))
    resolved = config["resolved"]
    metrics = _read_metrics(path, found.problems)
    if found.hides and is_protected(config, result):
        result, metrics = shareable.covered(config, result, metrics)
    settings, acting = _flags(config)
    if result.get("rounds") and result["rounds"] < settings["total_rounds"]:
        raise InputError("Unfinished: its result is from before it was extended.")
    privacy, audit = result.get("privacy"), result.get("audit")
    test = result.get("test") or {}
    by_user = test.get("per_client") or {}
    if any(isinstance((result.get(split) or {}).get("accuracy"), str) for split in SPLITS):
        raise ValueError("its accuracy is not a number")
    return Run(
        path=path,
        name=found.name_of(path),
        command="fl-train" if config["command"] == "fl-sweep" else str(config["command"]),
        settings=settings,
        acting=acting,
        dataset=str(resolved.get("dataset") or "unnamed"),
        data_digests=_data_digests(config),
        weights_digest=_weights_digest(config),
        left_to_auto=frozenset(resolved.get("auto", ())),
        population=int(resolved["population"]) if resolved.get("population") else None,
        guarantee=_checked(Guarantee.from_dict(privacy)) if privacy else None,
        mechanism=_mechanism(privacy, acting) if privacy else None,
        trust=str((privacy or {}).get("trust") or ""),
        audit=_audit(audit) if audit else None,
        numbers=dict(_numbers(result)),
        class_scores=_class_scores(test, resolved),
        confusion=_confusion(test, resolved),
        user_deciles=pd.Series(by_user.get("deciles") or [], dtype=float),
        users_by_examples=pd.DataFrame(
            by_user.get("by_examples") or [],
            columns=["least", "most", "clients", "mean"],
            dtype=float,
        ),
        roc_curves={
            form: pd.DataFrame(outcome["roc"], dtype=float)[["fpr", "tpr"]]
            for form, outcome in (result.get("attack") or {}).items()
            if isinstance(outcome, dict)
        },
        metrics=metrics,
        corrections=tuple(corrections(config, privacy)),
    )


def _flags(config: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns a run's `settings` and `acting`."""
    flags = flags_in_effect(config)
    model = {name: config["resolved"].get(name) for name in ("model_type", "image_size")}
    acting = {name: x for name, x in acting_flags(config).items() if name not in _SEEDS}
    model["parts"] = config["parts"] or None
    return flags | model, acting | model


def _data_digests(config: dict[str, Any]) -> dict[str, Any]:
    """A named set has no digests of its own, but its test split shows whether it was replaced."""
    is_drawn = "test" in config["data"]["held_out"] or config["command"] == "attack"
    names = () if is_drawn else ("test_examples", "test_labels")
    of_the_test = {name: config["resolved"][name] for name in names if name in config["resolved"]}
    return dict(config["data"].get("digests") or of_the_test)


def _weights_digest(config: dict[str, Any]) -> str | None:
    if config["command"] == "pretrain" and config.get("restore_model_path"):
        return config["resolved"].get("starting_weights")
    return None if config.get("random_weights") else config["resolved"].get("backbone")


def _audit(stored: dict[str, Any]) -> Audit:
    return Audit(**{**stored, "stated_epsilon": float(stored["stated_epsilon"])})


def _mechanism(privacy: dict[str, Any], acting: dict[str, Any]) -> str:
    """Returns the name that the guarantee gives, or else the one that the flags resolve to."""
    described = privacy.get("mechanism")
    return str(described["name"] if described else acting.get("mechanism", "gaussian"))


def _class_scores(test: dict[str, Any], resolved: dict[str, Any]) -> dict[str, float]:
    scores = test.get("per_class_ap") or test.get("per_class_accuracy") or {}
    if isinstance(scores, list):
        scores = dict(zip(resolved["class_names"], scores, strict=True))
    return {name: float(score) for name, score in scores.items() if score is not None}


def _confusion(test: dict[str, Any], resolved: dict[str, Any]) -> pd.DataFrame:
    if not test.get("confusion"):
        return pd.DataFrame()
    names = resolved["class_names"]
    return pd.DataFrame(np.array(test["confusion"], float), index=names, columns=names)


def _checked(guarantee: Guarantee) -> Guarantee:
    sizes = (guarantee.epsilon, guarantee.noise_multiplier, guarantee.steps)
    if not (min(sizes) >= 0 and 0 <= guarantee.sampling_rate <= 1 and 0 < guarantee.delta < 1):
        raise ValueError("its guarantee is out of range")
    return guarantee


def _numbers(tree: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for name, value in tree.items():
        if isinstance(value, dict):
            yield from _numbers(value, f"{prefix}{name}.")
        elif isinstance(value, int | float) and math.isfinite(value):
            yield prefix + name, value


def _read_metrics(path: Path, problems: dict[Path, str]) -> pd.DataFrame:
    try:
        return pd.read_csv(path / METRICS, dtype=float, float_precision="round_trip")
    except (FileNotFoundError, pd.errors.EmptyDataError):  # A run without steps.
        return pd.DataFrame()
    except DAMAGE as error:
        problems[path] = f"Its result counts, but it has no curves: {METRICS} is damaged ({error})."
        return pd.DataFrame()
