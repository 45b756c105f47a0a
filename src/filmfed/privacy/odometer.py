"""The ε that a run has spent so far, computed cheaply enough to show at every step."""

import math
from collections.abc import Sequence

from filmfed.privacy.plan import Plan

_MILESTONES = 10


class Odometer:
    """Bounds the ε so far by that of the next milestone, so that only a few are priced."""

    def __init__(self, plan: Plan, milestones: int = _MILESTONES) -> None:
        self._plan = plan
        self._stride = max(1, math.ceil(plan.steps / milestones))
        self._priced: dict[tuple[int, ...], float] = {}

    def bound(self, segments: Sequence[int], steps_left: int) -> float:
        """Returns an upper bound on the ε spent so far.

        `segments` are the lengths of the unbroken runs of steps so far, the current one last. No
        milestone lies more than `steps_left` ahead.
        """
        *earlier, current = segments
        milestone = (*earlier, current + min(-current % self._stride, steps_left))
        if milestone not in self._priced:
            self._priced[milestone] = self._plan.epsilon(milestone)
        return self._priced[milestone]
