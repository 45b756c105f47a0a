"""Binds a mechanism to a population, a length and a noise, for training and accounting alike."""

import dataclasses
import enum
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import dp_accounting
import numpy as np

from filmfed.console import log
from filmfed.errors import InputError
from filmfed.privacy import accounting
from filmfed.privacy.events import stored_event
from filmfed.privacy.guarantee import Guarantee, Hypothetical
from filmfed.privacy.mechanisms.gaussian import Gaussian, gaussian
from filmfed.privacy.mechanisms.mechanism import Mechanism
from filmfed.privacy.samplers import Sampler
from filmfed.privacy.settings import PrivacySettings

_MOST_STEPS = 10**12
_DEFAULT_MECHANISM = Gaussian()


class Draw(enum.Enum):
    """How the population was chosen from the data.

    Without one record, a draw takes another in its place, so a sum can move twice as far. The
    papers state the ε of the drawn records, and so do runs on public data. On private data, the
    budget is for all the records.
    """

    NONE = enum.auto()
    FROM_PUBLIC_DATA = enum.auto()
    FROM_PRIVATE_DATA = enum.auto()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
    """Everything that a private run releases, from which its ε follows.

    Attributes:
      unit: "user" or "example".
      mechanism: What samples the steps and adds their noise.
      population: The number of records that it samples from.
      sample_size: How many a step asks for.
      steps: The number of noised sums over samples.
      noise_multiplier: The multiplier of each of those sums, as it really runs.
      full_batch_noise: Multipliers of further Gaussian sums, each over the whole population.
      delta: The δ at which ε is stated.
      accountant: "pld" or "rdp".
      simulated_size: The size of a larger sample whose noise on the mean this run copies.
      draw: Whether the population was drawn from more records.
    """

    unit: str
    mechanism: Mechanism = _DEFAULT_MECHANISM
    population: int
    sample_size: float
    steps: int
    noise_multiplier: float
    delta: float
    accountant: str = "pld"
    full_batch_noise: tuple[float, ...] = ()
    simulated_size: float | None = None
    draw: Draw = Draw.NONE

    def __post_init__(self) -> None:
        if self.steps > _MOST_STEPS:
            raise InputError(
                f"No run can take more than {_MOST_STEPS:,} steps. "
                "Ask for fewer steps, rounds or epochs."
            )

    @functools.cached_property
    def sampler(self) -> Sampler:
        """The mechanism's sampler for this population and sample size."""
        return self.mechanism.sampler(self.population, self.sample_size)

    def event(self, segments: Sequence[int] | None = None) -> dp_accounting.DpEvent:
        """Returns the event of all steps and full-batch sums.

        `segments` are the lengths of unbroken runs of steps. By default there is one, of the
        planned length.
        """
        segments = [self.steps] if segments is None else segments
        sensitivity = 2 if self.draw is Draw.FROM_PRIVATE_DATA else 1
        noise = self.noise_multiplier / sensitivity
        events = [self.mechanism.event(self.sampler, noise, steps) for steps in segments if steps]
        events += [gaussian(each / sensitivity) for each in self.full_batch_noise]
        return dp_accounting.ComposedDpEvent(tuple(events))

    def epsilon(self, segments: Sequence[int] | None = None) -> float:
        """Returns the ε of `event(segments)` at the plan's δ. Without noise it is infinite."""
        if not self.noise_multiplier:
            return math.inf
        return accounting.epsilon_of(self.event(segments), self.delta, self.accountant)

    def priced_by(self, accountant: str) -> "Plan":
        """Returns the plan under that accountant, unless only the other one can price it."""
        event = dataclasses.replace(self, noise_multiplier=1.0).event()
        return dataclasses.replace(self, accountant=accounting.accountant_for(event, accountant))

    def hypothetical(self) -> "Plan":
        """Returns the plan of the deployment that a simulated cohort stands for.

        Without a simulated cohort, it equals this plan.
        """
        size = self.simulated_size or self.sample_size
        noise = self.noise_multiplier * (size / self.sample_size)
        return dataclasses.replace(
            self, sample_size=size, noise_multiplier=noise, simulated_size=None
        )

    def with_stated_noise(self, noise_multiplier: float) -> "Plan":
        """Returns the plan with this multiplier, which is that of any simulated cohort."""
        scale = self.sample_size / (self.simulated_size or self.sample_size)
        return dataclasses.replace(self, noise_multiplier=float(noise_multiplier) * scale)

    def calibrated(self, epsilon: float) -> "Plan":
        """Returns the plan with the steps' noise set so that `hypothetical()` costs `epsilon`."""

        def event_at(noise: float) -> dp_accounting.DpEvent:
            return self.with_stated_noise(noise).hypothetical().event()

        noise = accounting.calibrate(event_at, epsilon, self.delta, self.accountant)
        return self.with_stated_noise(noise)

    def guarantee(
        self,
        segments: Sequence[int] | None = None,
        *,
        seeded: bool = False,
        repeated: Callable[[dp_accounting.DpEvent], dp_accounting.DpEvent] = lambda event: event,
    ) -> Guarantee | None:
        """Returns the plan's guarantee, or None if any of its sums has no noise.

        Args:
          segments: The lengths of unbroken runs of steps, if other than the planned one.
          seeded: Whether the noise came from --noise_seed.
          repeated: Maps the event of one such run to that of a whole search.
        """
        if not all((self.noise_multiplier, *self.full_batch_noise)):
            return None
        segments = [self.steps] if segments is None else segments

        def epsilon_under(draw: Draw) -> float:
            event = repeated(dataclasses.replace(self, draw=draw).event(segments))
            return accounting.epsilon_of(event, self.delta, self.accountant)

        is_drawn = self.draw is not Draw.NONE
        deployed = self.hypothetical()
        hypothetical = None
        if self.simulated_size:
            hypothetical = Hypothetical(
                epsilon=deployed.epsilon(segments),
                noise_multiplier=deployed.noise_multiplier,
                sampling_rate=deployed.sampler.rate,
                clients_per_round=round(self.simulated_size),
            )
        return Guarantee(
            epsilon=epsilon_under(self.draw),
            drawn_epsilon=epsilon_under(Draw.FROM_PUBLIC_DATA) if is_drawn else None,
            file_epsilon=epsilon_under(Draw.FROM_PRIVATE_DATA) if is_drawn else None,
            event=stored_event(repeated(self.event(segments))),
            delta=self.delta,
            noise_multiplier=self.noise_multiplier,
            sampling_rate=self.sampler.rate,
            steps=sum(segments),
            unit=self.unit,
            sampler=self.sampler.name,
            accountant=self.accountant,
            hypothetical=hypothetical,
            adjacency=self.mechanism.adjacency,
            one_off_noise_multipliers=self.full_batch_noise,
            noise_seeded=seeded,
            mechanism=self.describe(),
            trust=self.mechanism.trust,
            prefix_sum_error=self.prefix_sum_error(),
        )

    def prefix_sum_error(self) -> float | None:
        """Returns the mechanism's `prefix_sum_error` for this plan, or None if it has no steps."""
        if not self.steps:
            return None
        return self.mechanism.prefix_sum_error(self.sampler, self.noise_multiplier, self.steps)

    def noise_key(self) -> str:
        """Returns a name for a `Secret`, so that one seed gives other noise under another plan."""
        return repr((self.describe(), self.noise_multiplier, self.full_batch_noise))

    def describe(self) -> dict[str, Any]:
        """Returns the mechanism's description, with the population and the sample size."""
        sizes = {"population": self.population, "sample_size": self.sample_size}
        return self.mechanism.describe() | sizes


def stated_delta(settings: PrivacySettings, unit: str, population: int) -> float:
    """Returns the given δ or its default, and warns if it is not below 1 / `population`."""
    delta = settings.delta_for(population)
    if delta >= 1 / population:
        log.warning(
            "δ = %.3g is not below 1/N = %.3g, so it allows all of one %s's data to leak.",
            delta,
            1 / population,
            unit,
        )
    return delta


def make_plan(
    settings: PrivacySettings,
    *,
    unit: str,
    population: int,
    sample_size: float,
    steps: int,
    mechanism: Mechanism = _DEFAULT_MECHANISM,
    full_batch_noise: Sequence[float] = (),
    full_batch_shares: Sequence[float] = (),
    simulated_size: float | None = None,
    stated_noise: float | None = None,
    draw: Draw = Draw.NONE,
) -> Plan:
    """Returns the plan whose noise meets a budget, or that has the noise which was given.

    Args:
      settings: The budget, which must not be --epsilon=inf.
      unit: What is protected, "user" or "example".
      population: How many records there are.
      sample_size: How many a step asks for.
      steps: How many steps there are.
      mechanism: What samples the steps and adds their noise.
      full_batch_noise: Multipliers of full-batch sums that the user has fixed.
      full_batch_shares: The part of the budget that each further full-batch sum gets, as a share
        of the precision of the one Gaussian that would spend it all. The steps get what is left.
      simulated_size: See `Plan`.
      stated_noise: The multiplier that a resumed run began with, which no budget overrides.
      draw: See `Plan`.
    """
    delta = stated_delta(settings, unit, population)
    noise = settings.noise_multiplier if stated_noise is None else stated_noise
    epsilon = settings.epsilon or math.inf
    plan = Plan(
        unit=unit,
        mechanism=mechanism,
        population=population,
        sample_size=sample_size,
        steps=steps,
        noise_multiplier=1.0,
        delta=delta,
        full_batch_noise=tuple(map(float, full_batch_noise)),
        simulated_size=simulated_size,
        draw=draw,
    ).priced_by(settings.accountant)
    if full_batch_noise and plan.epsilon([]) >= epsilon:
        raise InputError(
            f"The private statistics alone cost ε = {plan.epsilon([]):.3g}, which leaves nothing "
            f"of --epsilon={epsilon:g}. Raise their noise, or --epsilon."
        )
    if full_batch_shares:
        whole = settings.noise_multiplier
        if whole is None:
            whole = accounting.calibrate(
                lambda total: dataclasses.replace(
                    plan, full_batch_noise=(*plan.full_batch_noise, total)
                ).event([]),
                epsilon,
                delta,
                plan.accountant,
            )
        shared = tuple((whole / np.sqrt(full_batch_shares)).tolist())
        plan = dataclasses.replace(plan, full_batch_noise=plan.full_batch_noise + shared)
        noise = noise if steps else whole
    plan = plan.calibrated(epsilon) if noise is None else plan.with_stated_noise(noise)
    mechanism.check(plan.sampler, plan.noise_multiplier, steps)
    return plan
