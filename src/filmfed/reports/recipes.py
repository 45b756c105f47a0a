"""Names settings by their recipe: what was asked for, whatever the ε and the shots."""

from typing import Any

import pandas as pd

from filmfed.reports.names import variants_in_words
from filmfed.reports.pooling import differences, spelled
from filmfed.settings import BUDGET_FLAGS

_RECIPE = ["command", "dataset", "backbone", "adaptation", "method"]
_FLAG_OF = {"backbone": "model_type", "adaptation": "adaptation"}


def recipes(settings: pd.DataFrame, *commands: str) -> pd.DataFrame:
    """Returns the unbeaten settings of these commands, with one name for each line of a chart.

    Runs of `auto` have the method "auto", whatever it chose at each ε. Where several settings of
    a recipe share an ε, the method also names the flags in which those differ, at every ε alike.
    """
    is_automatic = settings.runs.map(lambda runs: any(run.left_to_auto for run in runs))
    is_kept = settings.command.isin(commands) & (is_automatic | (settings.choice != "beaten"))
    named = settings[is_kept].copy()
    named.loc[is_automatic & is_kept, ["method", "method_words"]] = "auto"
    for column, flag in _FLAG_OF.items():
        was_chosen = [any(flag in run.left_to_auto for run in runs) for runs in named.runs]
        named.loc[was_chosen, [column, f"{column}_words"]] = ""
    for _, recipe in named.groupby(_RECIPE):
        telling = dict.fromkeys(
            flag
            for _, rivals in recipe.groupby(["shots", "level"], dropna=False)
            for flags in differences(rivals)
            for flag in flags
            if flag not in BUDGET_FLAGS
        )
        if telling:
            found = [_values_of(runs[0].acting, list(telling)) for runs in recipe.runs]
            details = {"method": map(spelled, found), "method_words": variants_in_words(found)}
            for column, texts in details.items():
                named.loc[recipe.index, column] += [f" ({text or 'defaults'})" for text in texts]
    return named


def _values_of(flags: dict[str, Any], names: list[str]) -> dict[str, Any]:
    return {name: flags[name] for name in names if flags.get(name) is not None}
