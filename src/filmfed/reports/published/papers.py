"""Reads the papers' tables. The files hold percentages, and these functions return fractions.

`few_shot.csv` is Tables 2 to 17 of `FEW_SHOT`, a column for each ε, and `transfer_difficulty.csv`
its Table 1. `self_supervised.csv` is Tables 1 to 10 of `SELF_SUPERVISED`, without repeated rows
and the baselines that fine-tune convolutions.
"""

import importlib.resources

import pandas as pd

FEW_SHOT = "On the Efficacy of Differentially Private Few-shot Image Classification"
SELF_SUPERVISED = "Self-Supervised Pretraining for Differentially Private Learning"


def _read(name: str) -> pd.DataFrame:
    with importlib.resources.files("filmfed.reports.published").joinpath(name).open("rb") as file:
        return pd.read_csv(file)


def few_shot() -> pd.DataFrame:
    """Returns the few-shot paper's results, with a row for each and its ε in `level`."""
    wide = _read("few_shot.csv")
    keys = list(wide.columns[: wide.columns.get_loc("metric") + 1])
    figures = wide.melt(keys, var_name="level").dropna(subset="value")
    numbers = figures.value.str.split("±", expand=True).astype(float) / 100
    return figures.assign(level=figures.level.astype(float), value=numbers[0], interval=numbers[1])


def accuracies() -> pd.DataFrame:
    """Returns Tables 2 to 13 of the few-shot paper, in the form that `reports.few_shot` takes."""
    figures = few_shot().rename(columns={"model_type": "backbone", "value": "test"})
    return figures[figures.command == "train"].assign(method="")


def transfer_difficulties() -> dict[str, float]:
    """Returns the transfer difficulty of each data set, on the paper's scale of 0 to 100."""
    return dict(_read("transfer_difficulty.csv").to_numpy())


def self_supervised() -> pd.DataFrame:
    """Returns the self-supervised paper's results, with a row for each and accuracy in `value`."""
    figures = _read("self_supervised.csv").fillna({"pretraining": "", "normalization": ""})
    return figures.assign(metric="accuracy", value=figures.accuracy / 100, interval=float("nan"))
