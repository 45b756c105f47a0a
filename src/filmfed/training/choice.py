"""What `auto` shares between the engines. It looks at flags and public facts alone."""

import dataclasses
import math
from typing import Any, TypeVar

from filmfed.console import log
from filmfed.errors import InputError
from filmfed.imagesets.dataset import Dataset, Vectors
from filmfed.models.catalog import HUB, ModelSettings
from filmfed.privacy.plan import make_plan
from filmfed.privacy.settings import PrivacySettings
from filmfed.settings import Settings
from filmfed.training.closed_form.means import MOST_FEATURES
from filmfed.training.grid import as_flags

_Config = TypeVar("_Config", bound=Settings)

TEST_FRACTION = 0.2
_STRONG_SIGNAL = 30
_STEPS, _STEPS_IF_STRONG = 8, 16


@dataclasses.dataclass
class Choice:
    """Values for flags that the user left open, with the reason for each."""

    given: Settings
    flags: dict[str, Any] = dataclasses.field(default_factory=dict)
    _lines: list[str] = dataclasses.field(default_factory=list)

    def prefer(self, reason: str, **flags: Any) -> None:
        """Sets those that the user has not given."""
        self.set(reason, **{name: x for name, x in flags.items() if not self.given.is_given(name)})

    def set(self, reason: str, **flags: Any) -> None:
        if flags:
            self.flags |= flags
            self._lines.append(f"  {as_flags(flags)}: {reason}")

    def announce(self) -> None:
        log.info("auto chose, from public facts and at no cost in ε:\n%s", "\n".join(self._lines))


def as_chosen_before(config: _Config, flags: dict[str, Any]) -> _Config:
    """A resumed run keeps its choice, whatever the device or the release is now."""
    log.info("auto keeps its choice: %s", as_flags(flags))
    return dataclasses.replace(config, **flags)


def feature_shape(settings: ModelSettings, dataset: Dataset) -> tuple[int, ...]:
    from filmfed.models.backbones.backbone import Architecture, load_extractor  # TensorFlow.

    if isinstance(dataset.train.source, Vectors):
        return (dataset.train.source.width,)
    if settings.model_type == HUB:
        return load_extractor(settings).feature_shape
    return Architecture.chosen_by(settings).outline.output_shape


def fits_closed_form(shape: tuple[int, ...]) -> bool:
    return len(shape) == 1 and shape[0] <= MOST_FEATURES


def check_fits_closed_form(shape: tuple[int, ...]) -> None:
    if not fits_closed_form(shape):
        raise InputError(f"The closed-form head takes vectors of up to {MOST_FEATURES} features.")


def signal_of(budget: PrivacySettings, unit: str, records: int, weights: int) -> float:
    """The largest norm of a sum over all records, over that of the noise of the whole budget."""
    if not budget.is_private:
        return math.inf
    plan = make_plan(
        budget, unit=unit, population=records, sample_size=records, steps=0, full_batch_shares=[1.0]
    )
    return records / (plan.noise_multiplier * math.sqrt(weights))


def prefer_refinement(choice: Choice, signal: float) -> None:
    steps = _STEPS_IF_STRONG if signal >= _STRONG_SIGNAL else _STEPS
    reason = f"a sum over all records can be {signal:.3g} times as long as its noise."
    choice.prefer(reason if signal < math.inf else "there is no noise.", refinement_steps=steps)
