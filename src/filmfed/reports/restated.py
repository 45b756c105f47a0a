"""Computes a stored guarantee's ε again, at a δ that is the same for every run."""

import dataclasses
import functools
import math
from typing import Any

from filmfed.privacy.accounting import accountant_for, epsilon_of
from filmfed.privacy.guarantee import Guarantee
from filmfed.runs.migrations.events import NoEvent, event_of

DELTA = 1e-5


@dataclasses.dataclass(frozen=True)
class Restated:
    """Holds ε at `DELTA` under each accountant, or NaN with the reason in `why_blank`."""

    rdp: float = math.nan
    pld: float = math.nan
    why_blank: str = ""


@functools.cache
def restate(guarantee: Guarantee) -> Restated:
    """Returns the guarantee's ε at `DELTA` under the RDP and the PLD accountant."""
    try:
        event = event_of(guarantee)
    except NoEvent as error:
        return Restated(why_blank=str(error))
    able = [name for name in ("rdp", "pld") if accountant_for(event, name) == name]
    found: dict[str, Any] = {name: epsilon_of(event, DELTA, name) for name in able}
    why_blank = f"Only {able[0].upper()} can price its mechanism." if len(able) == 1 else ""
    return Restated(**found, why_blank=why_blank)
