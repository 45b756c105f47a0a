"""The ε under which runs count as having the same budget, and so may be compared."""

from filmfed.privacy.guarantee import rounded_up

_CALIBRATION_SLACK = 0.99


def budget_level(spent: float, asked: object) -> float:
    """Returns an upper bound on the ε that a run `spent`.

    Calibration ends a little below the budget, by an amount that depends on the settings. So the
    bound is the --epsilon that was `asked` for, if the run really ended there.
    """
    if isinstance(asked, int | float) and _CALIBRATION_SLACK * asked <= spent <= asked:
        return float(asked)
    return float(rounded_up(spent))
