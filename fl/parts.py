"""The objects that a user may bring to a run, in place of what its settings choose."""

import dataclasses
import functools
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from filmfed.errors import InputError
from filmfed.fl.held_out import Evaluator, Metric
from filmfed.models.parts import ModelParts
from filmfed.privacy.mechanisms.mechanism import Mechanism
from filmfed.settings import Settings
from filmfed.spec.methods import ClientSpec, CodecSpec
from filmfed.spec.recipes import CLIENT_RULES, CODECS
from filmfed.spec.request import Request
from filmfed.spec.run import FederatedSpec
from filmfed.training.fingerprints import fingerprint

if TYPE_CHECKING:
    from filmfed.fl.clients.rule import ClientRule
    from filmfed.fl.codecs.codec import Codec

_BASES = {
    "mechanism": "filmfed.privacy:Mechanism",
    "client_rule": "filmfed.fl:ClientRule",
    "codec": "filmfed.fl:Codec",
}
_OF_ROUNDS = (*_BASES, "callback", "loss", "aggregator", "server_optimizer", "sampler")
_FLAGS = {"mechanism": "mechanism", "client_rule": "client_rule", "codec": "compression"}


@dataclasses.dataclass(frozen=True)
class Progress:
    """What a callback is given after each round.

    Attributes:
      round: The rounds done.
      history: Their rows of metrics. In a private run these lack what the training data shows
        without noise, such as its loss, since a stop that depended on it would void ε.
      weights: The trained weights, by name.
    """

    round: int
    history: list[dict[str, Any]]
    weights: dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Parts:
    """The user's own objects, each None unless it is given. `train` describes them."""

    model: ModelParts = dataclasses.field(default_factory=ModelParts)
    mechanism: Mechanism | None = None
    client_rule: "ClientRule | None" = None
    codec: "Codec | None" = None
    evaluator: Evaluator | None = None
    metrics: Mapping[str, Metric] | None = None
    callback: Callable[[Progress], bool | None] | None = None
    aggregator: Any = None
    server_optimizer: Any = None
    sampler: Callable[[int, list[str], np.random.Generator], Sequence[str]] | None = None

    @classmethod
    def of(cls, **parts: Any) -> "Parts":
        """Returns the parts that these keyword arguments of `train` give."""
        names = [field.name for field in dataclasses.fields(ModelParts)]
        model = ModelParts(**{name: parts.pop(name, None) for name in names})
        return cls(model=model, **parts)

    def __post_init__(self) -> None:
        for name, base in _BASES.items():
            part = getattr(self, name)
            if part is not None and not isinstance(part, pkgutil.resolve_name(base)):
                raise InputError(
                    f"`{name}` must be an instance of a subclass of {base.replace(':', '.')}, not "
                    f"{part!r}. A name belongs in the config, as `{_FLAGS[name]}`."
                )
        if self.metrics is not None and not isinstance(self.metrics, Mapping):
            raise InputError("`metrics` must be a dict from names to functions.")
        functions: dict[str, Any] = {
            "evaluator": self.evaluator,
            "callback": self.callback,
            "sampler": self.sampler,
        }
        functions |= self.metrics or {}
        for name, function in functions.items():
            if function is not None and not callable(function):
                raise InputError(f"`{name}` must be a function, not {function!r}.")
        is_usable = self.aggregator_function or hasattr(self.aggregator, "create")
        if self.aggregator is not None and (not is_usable or isinstance(self.aggregator, type)):
            raise InputError(
                "`aggregator` must be a function of the cohort's updates, or an instance of a TFF "
                f"aggregation factory, not {self.aggregator!r}."
            )

    @property
    def aggregator_function(self) -> Callable[[np.ndarray], np.ndarray] | None:
        """The aggregator, if it is a plain function. A TFF factory is not one, even if callable."""
        is_function = callable(self.aggregator) and not hasattr(self.aggregator, "create")
        return self.aggregator if is_function else None

    def request(self, command: str, config: Settings) -> Request:
        """Returns the request of a config with these parts. It refuses any that contradict it."""
        request = Request(command, config, frozenset(self.named()))
        for name, flag in _FLAGS.items():
            if getattr(self, name) is not None and config.is_given(flag):
                raise InputError(f"Give your own {name} or --{flag}, not both.")
        has_fixed_clip = self.mechanism is not None and not self.mechanism.allows_adaptive_clip
        if has_fixed_clip and config.value_of("target_unclipped_quantile"):
            raise InputError(
                "Your own mechanism has a fixed clip: use --target_unclipped_quantile=0."
            )
        return request

    def check_against(self, spec: FederatedSpec) -> None:
        """Refuses a part that the run could not account for, or would leave unused."""
        for name in ("aggregator", "sampler"):
            if getattr(self, name) is not None and spec.privacy:
                raise InputError(
                    f"filmfed cannot account for your own {name}: set epsilon=math.inf. "
                    "For an ε, write it as a `privacy.Mechanism`."
                )
        if spec.audit and (self.sampler or self.aggregator_function):
            raise InputError("An audit's canaries cannot pass through a function of your own.")
        if self.mechanism and not spec.privacy:
            raise InputError("Your own mechanism needs a finite epsilon, or a noise_multiplier.")
        if not spec.total_rounds and (unused := set(self.named()).intersection(_OF_ROUNDS)):
            raise InputError(
                f"The closed form has no rounds, so it takes no `{min(unused)}` of your own."
            )
        if self.mechanism and (spec.closed_form or spec.rounds.simulated_cohort):
            raise InputError(
                "Your own mechanism takes no simulated cohort, and no closed-form start."
            )

    def client_rule_for(self, spec: ClientSpec) -> "ClientRule":
        """Returns the user's own client rule, or else the one that the spec names."""
        return self.client_rule or pkgutil.resolve_name(CLIENT_RULES[spec.rule])(spec)

    def codec_for(self, spec: CodecSpec | None) -> "Codec | None":
        """Returns the user's own codec, or else any that the spec names."""
        if self.codec or not spec:
            return self.codec
        return pkgutil.resolve_name(CODECS[spec.name])(spec.argument)

    def named(self) -> dict[str, object]:
        """Returns the parts that are set, by their keywords."""
        names = [field.name for field in dataclasses.fields(self) if field.name != "model"]
        own = {name: getattr(self, name) for name in names}
        return {name: part for name, part in own.items() if part is not None} | self.model.named()

    def for_clients(self) -> list[object]:
        """Returns the parts that run where clients train."""
        return [self.client_rule, self.codec, self.mechanism, *self.model.named().values()]

    @functools.cached_property
    def fingerprints(self) -> dict[str, str]:
        """A digest of each part in the run's identity. A callback only watches, and is not in it.

        They are taken once, since a part may change as it runs.
        """
        parts = self.named()
        return {name: fingerprint(part) for name, part in parts.items() if name != "callback"}
