"""What `auto` shares between the engines."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

from filmfed.console import log
from filmfed.imagesets.dataset import Dataset, Vectors
from filmfed.models.catalog import HUB, BackboneSettings
from filmfed.privacy.plan import make_plan
from filmfed.spec.grid import as_flags
from filmfed.spec.methods import MOST_CLOSED_FORM_FEATURES
from filmfed.spec.request import Request
from filmfed.spec.run import RunSpec
from filmfed.spec.shared import FEATURES

TEST_FRACTION = 0.2
_STRONG_SIGNAL = 30
_STEPS, _STEPS_IF_STRONG = 8, 16


@dataclasses.dataclass
class Choice:
    """Values for the flags that the user left open, with the reason for each."""

    request: Request
    flags: dict[str, Any] = dataclasses.field(default_factory=dict)
    _lines: list[str] = dataclasses.field(default_factory=list)

    def is_given(self, name: str) -> bool:
        """Returns whether the user gave this flag."""
        return self.request.config.is_given(name)

    def prefer(self, reason: str, **flags: Any) -> None:
        """Sets those of the flags that the user has not given."""
        self.set(reason, **{name: x for name, x in flags.items() if not self.is_given(name)})

    def set(self, reason: str, **flags: Any) -> None:
        """Sets the flags, whatever the user gave."""
        if flags:
            self.flags |= flags
            self._lines.append(f"  {as_flags(flags)}: {reason}")

    def spec(self, **flags: Any) -> Any:
        """Returns the spec under the choice so far, and under any further flags."""
        return self.request.resolved(self.request.in_effect, **self.flags | flags).spec

    def given_only_for(self, method: Mapping[str, str], instead: Mapping[str, str]) -> list[str]:
        """Returns the given flags that act under the flags of `method`, and not under `instead`."""
        request = self.request
        acting = request.resolved(request.in_effect, **{**self.flags, **method}).acting
        used = request.resolved(request.in_effect, **{**self.flags, **instead}).used
        return [name for name in acting if name not in used and self.is_given(name)]

    def announce(self) -> None:
        """Logs each choice with its reason."""
        log.info("auto chose, from public facts alone:\n%s", "\n".join(self._lines))


def settled(
    request: Request,
    dataset: Dataset,
    resolved: Mapping[str, Any],
    choose: Callable[[Choice], None] | None = None,
) -> Request:
    """Completes a request now that its data is known, and names the flags that it does not use.

    Args:
      request: As the user gave it.
      dataset: The run's data.
      resolved: What the run worked out when it first began. It keeps `auto`'s choice, whatever
        the release is now.
      choose: Makes that choice for a new run.
    """
    if isinstance(dataset.train.source, Vectors):
        request = dataclasses.replace(request, own_parts=request.own_parts | {FEATURES})
    if chosen := resolved.get("auto"):
        log.info("auto keeps its choice: %s", as_flags(chosen))
    elif request.is_automatic and choose:
        choice = Choice(request)
        choose(choice)
        choice.announce()
        chosen = choice.flags
    request = dataclasses.replace(request, chosen=chosen or {})
    request.announce_unused()
    return request


def feature_shape(backbone: BackboneSettings, dataset: Dataset) -> tuple[int, ...]:
    """Returns the shape of one example's features. It loads no weights of a built-in backbone."""
    if isinstance(dataset.train.source, Vectors):
        return (dataset.train.source.width,)
    from filmfed.models.backbones.backbone import Architecture, load_extractor  # TensorFlow.

    if backbone.model_type == HUB:
        return load_extractor(backbone).feature_shape
    return Architecture.chosen_by(backbone).outline.output_shape


def reason_against_closed_form(shape: tuple[int, ...]) -> str | None:
    """Returns why `auto` takes no closed-form head for features of this shape, as a clause."""
    if math.prod(shape) > MOST_CLOSED_FORM_FEATURES:
        return "the features are too many for a closed form"
    if len(shape) > 1:
        return "the features are maps, and not one pooled vector for each image"
    return None


def signal_of(spec: RunSpec, unit: str, records: int, weights: int) -> float:
    """Returns the largest norm of a sum over all records, over that of the whole budget's noise.

    Args:
      spec: It has the budget.
      unit: "user" or "example".
      records: How many of those there are.
      weights: The numbers in the sum.
    """
    if not (spec.privacy and spec.is_private):
        return math.inf
    plan = make_plan(
        spec.privacy,
        unit=unit,
        population=records,
        sample_size=records,
        steps=0,
        full_batch_shares=[1.0],
    )
    return records / (plan.noise_multiplier * math.sqrt(weights))


def prefer_head(choice: Choice) -> None:
    """Trains the head alone. At equal ε, no recipe for FiLM that we measured was better."""
    choice.prefer("it is the quickest, and takes the least noise.", adaptation="head")


def prefer_layer_vote(choice: Choice, dataset: Dataset) -> None:
    """Lets the closed form choose among a ResNet's layers, unless the user has chosen one."""
    backbone, asked = choice.spec().model.backbone, choice.request.asked
    is_chosen = asked.is_given("feature_block") or asked.is_given("feature_grid")
    is_own = "backbone" in choice.request.own_parts or backbone.model_type == HUB
    if is_chosen or is_own or isinstance(dataset.train.source, Vectors):
        return
    from filmfed.models.backbones.backbone import Architecture  # It imports TensorFlow.
    from filmfed.models.backbones.stages import layers_of

    if len(layers_of(Architecture.chosen_by(backbone).outline)) > 1:
        choice.prefer(
            "a private vote, inside ε, often finds a better layer than the last.", choose_layer=True
        )


def prefer_refinement(choice: Choice, signal: float) -> None:
    """Chooses the closed form's refinement steps, given the result of `signal_of`."""
    if signal == math.inf:
        choice.prefer("there is no noise.", refinement_steps=_STEPS_IF_STRONG)
    elif signal >= _STRONG_SIGNAL:
        reason = "at this budget the signal is strong, so further steps gain accuracy."
        choice.prefer(reason, refinement_steps=_STEPS_IF_STRONG)
    else:
        reason = "at this budget the signal is weak, so more steps would mostly add noise."
        choice.prefer(reason, refinement_steps=_STEPS)
