"""ε so far, cheaply enough to show at every step."""

import math
from collections.abc import Sequence

from filmfed.privacy.plan import Plan

_MILESTONES = 10


class Odometer:
    """Prices a few milestones, and reports that of the next one, which is an upper bound."""

    def __init__(self, plan: Plan, milestones: int = _MILESTONES) -> None:
        self._plan = plan
        self._stride = max(1, math.ceil(plan.steps / milestones))
        self._priced: dict[tuple[int, ...], float] = {}

    def bound(self, segments: Sequence[int], steps_left: int) -> float:
        *earlier, current = segments
        milestone = (*earlier, current + min(-current % self._stride, steps_left))
        if milestone not in self._priced:
            self._priced[milestone] = self._plan.epsilon(milestone)
        return self._priced[milestone]
