"""Every setting's scores, and the runs and flags behind them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from filmfed.reports.names import in_words
from filmfed.reports.pooling import NOISE_ERRORS, estimate, spelled
from filmfed.reports.runs import SPLITS
from filmfed.reports.tables import Table, sentences

NAME = ["setting", "dataset", "backbone", "adaptation", "method", "shots"]
PRIVACY = ["epsilon", "delta", "hypothetical_epsilon"]
_MULTI_LABEL = tuple(
    f"{average}_{name}"
    for name in ("precision", "recall", "f1", "ap")
    for average in ("macro", "micro")
)


def subject(row: Any, *columns: str) -> dict[str, Any]:
    """Returns the cells that begin a table's row on a setting: its name, then these columns."""
    return {name: getattr(row, name) for name in (*NAME, *columns)}


def scored_points(settings: pd.DataFrame) -> pd.DataFrame:
    """Returns the settings with their test score in percent, as a chart's `y` and `interval`."""
    return settings.assign(
        y=100 * settings.test,
        interval=100 * settings.test_interval,
        y_label=[f"Test {in_words('metric', metric)} (%)" for metric in settings.metric],
    )


def parts(settings: pd.DataFrame) -> Iterator[Table]:
    """Yields the table of every setting's scores, and the details of multi-label ones."""
    scores = [column for split in SPLITS for column in (split, f"{split}_interval")]
    choice = settings.choice.map(
        {"only": "", "best": "Best on validation", "beaten": "Beaten", "open": "Undecided"}
    )
    variant = (choice + ": " + settings.variant).where(choice != "", "")
    errors = [name for name in NOISE_ERRORS if settings[name].notna().any()]
    columns = ["setting", "command", *NAME[1:], *PRIVACY, "seeds", "metric", *scores, *errors]
    choices = set(settings.choice)
    notes = {
        "A setting pools the runs that differ only in their seed.": settings.seeds.max() > 1,
        "The best variant is chosen on validation scores, and the figures leave out those that "
        "it beats.": "best" in choices,
        "Variants are undecided if validation scores cannot compare them.": "open" in choices,
        "A noise error is the standard error of one run's noised score.": bool(errors),
    }
    yield Table(
        "results",
        "Scores",
        settings[columns].assign(variant=variant, choice=choice),
        sentences(*(text for text, applies in notes.items() if applies)),
        (*SPLITS, *errors),
        file_only=("variant",),
    )
    yield from _multi_label(settings[settings.metric == "macro_ap"])


def _multi_label(settings: pd.DataFrame) -> Iterator[Table]:
    scores, by_label = [], []
    for row in settings.itertuples():
        scores.append(subject(row, "epsilon"))
        for name in _MULTI_LABEL:
            scores[-1] |= estimate(name, row.runs, f"test.{name}")
        means = pd.DataFrame([run.class_scores for run in row.runs]).mean()
        by_label += [(row.setting, label, ap) for label, ap in means.items()]
    yield Table("multi_label", "Multi-label test scores", pd.DataFrame(scores), "", _MULTI_LABEL)
    yield Table(
        "labels",
        "Average precision of each label",
        pd.DataFrame(by_label, columns=["setting", "label", "average_precision"]),
        fractions=("average_precision",),
        folded=True,
    )


def provenance(settings: pd.DataFrame) -> Iterator[Table]:
    """Yields the tables of each run, and of each setting's flags."""
    runs = [
        {
            "setting": row.setting,
            "folder": run.name,
            "seed": run.settings.get("seed"),
            "epsilon": run.guarantee.epsilon if run.guarantee else np.inf,
            **{split: run.numbers.get(f"{split}.{row.metric}", np.nan) for split in SPLITS},
            **{
                name: run.numbers.get(name, np.nan)
                for name in ("seconds_per_round", "examples_per_second", "peak_rss_mb")
            },
        }
        for row in settings.itertuples()
        for run in row.runs
    ]
    yield Table("runs", "Each run", pd.DataFrame(runs), fractions=SPLITS, folded=True)
    flags = [spelled(runs[0].acting) for runs in settings.runs]
    yield Table(
        "flags", "Each setting's flags", settings[["setting"]].assign(flags=flags), folded=True
    )
