"""The few-shot paper's statistics. They take our settings and its own tables alike.

A frame has the columns of `MODEL`, `shots`, `level` (ε) and `test`, with one row for each
combination of all but the last.
"""

import math

import numpy as np
import pandas as pd

from filmfed.imagesets.readers.tfds.vtab_groups import VTAB_GROUPS

MODEL = ["dataset", "backbone", "adaptation", "method"]


def shot_multipliers(scores: pd.DataFrame) -> pd.DataFrame:
    """Returns how many times more shots each private model needs to match one without privacy.

    There is a row for each private model, ε and reference. `needs` says whether the multiplier is
    "about" right, or is only a bound because of the shots that ran.
    """
    scores = scores.dropna(subset="shots")
    references = scores[scores.level == math.inf]
    rows = []
    for (*model, level), curve in scores[scores.level < math.inf].groupby([*MODEL, "level"]):
        if len(curve) < 2:
            continue
        curve = curve.sort_values("shots")
        grid = np.arange(curve.shots.min(), curve.shots.max() + 1)
        reached = np.interp(grid, curve.shots, curve.test)
        alike = references[(references[MODEL[:3]] == model[:3]).all(axis=1)]
        for reference in alike.sort_values(["method", "shots"]).itertuples():
            enough = grid[reached >= reference.test - 1e-12]
            if not len(enough):
                relation, needed = "more than", grid[-1]
            else:
                relation, needed = "at most" if enough[0] == grid[0] > 1 else "about", enough[0]
            rows.append(
                (
                    *model,
                    level,
                    reference.method,
                    reference.shots,
                    relation,
                    needed,
                    needed / reference.shots,
                )
            )
    columns = ["reference_method", "reference_shots", "needs", "shots", "multiplier"]
    return pd.DataFrame(rows, columns=[*MODEL, "level", *columns])


def _against_head(scores: pd.DataFrame, adaptation: str) -> pd.DataFrame:
    keys = ["dataset", "backbone", "method", "shots", "level"]
    other, head = (
        scores.loc[scores.adaptation == name, [*keys, "test"]].rename(columns={"test": name})
        for name in (adaptation, "head")
    )
    return other.merge(head, on=keys)


def transfer_difficulties(scores: pd.DataFrame) -> pd.DataFrame:
    """Returns each transfer difficulty, 100 (All − Head) / All in accuracy without privacy."""
    pairs = _against_head(scores[scores.level == math.inf], "all").drop(columns="level")
    pairs = pairs[pairs["all"] > 0]
    difficulty = 100 * (pairs["all"] - pairs["head"]) / pairs["all"]
    bucket = np.select([difficulty <= 5, difficulty <= 10], ["low", "medium"], "high")
    return pairs.assign(difficulty=difficulty, bucket=bucket).sort_values("difficulty")


def film_minus_head(scores: pd.DataFrame) -> pd.DataFrame:
    """Returns the test score of FiLM minus that of Head, wherever all else is the same."""
    pairs = _against_head(scores, "film")
    return pairs.assign(film_minus_head=pairs["film"] - pairs["head"])


def vtab_means(scores: pd.DataFrame) -> pd.DataFrame:
    """Returns the mean score of each group of VTAB tasks and of all, with the tasks missing."""
    tasks = scores[scores.dataset.isin(VTAB_GROUPS)]
    grouped = pd.concat(
        [tasks.assign(group=tasks.dataset.map(VTAB_GROUPS)), tasks.assign(group="all")]
    )
    keys = [*MODEL[1:], "shots", "level", "group"]
    means = grouped.groupby(keys, dropna=False).test.agg(test="mean", tasks="size").reset_index()
    sizes = {**pd.Series(VTAB_GROUPS).value_counts(), "all": len(VTAB_GROUPS)}
    return means.assign(tasks_missing=means.group.map(sizes).astype(int) - means.tasks)
