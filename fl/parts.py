"""The objects that a user may bring to a run, in place of what its settings choose."""

import dataclasses
import functools
import math
import pkgutil
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from filmfed.errors import InputError
from filmfed.fl.config import ClientSettings, CompressionSettings, FederatedConfig
from filmfed.fl.recipes import CLIENT_RULES, CODECS
from filmfed.models.parts import ModelParts
from filmfed.privacy.mechanisms.mechanism import Mechanism
from filmfed.training.fingerprints import fingerprint

if TYPE_CHECKING:
    from filmfed.fl.clients.rule import ClientRule
    from filmfed.fl.codecs.codec import Codec
    from filmfed.fl.evaluation.held_out import Evaluator

Metric = Callable[[np.ndarray, np.ndarray], float]
_BASES = {
    "mechanism": "filmfed.privacy:Mechanism",
    "client_rule": "filmfed.fl:ClientRule",
    "codec": "filmfed.fl:Codec",
}
_FLAGS = {"mechanism": "mechanism", "client_rule": "client_rule", "codec": "compression"}
_TFF_PARTS = ("aggregator", "server_optimizer")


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
    """`train` describes each."""

    model: ModelParts = dataclasses.field(default_factory=ModelParts)
    mechanism: Mechanism | None = None
    client_rule: "ClientRule | None" = None
    codec: "Codec | None" = None
    evaluator: "Evaluator | None" = None
    metrics: Mapping[str, Metric] | None = None
    callback: Callable[[Progress], bool | None] | None = None
    aggregator: Any = None
    server_optimizer: Any = None

    @classmethod
    def of(cls, **parts: Any) -> "Parts":
        """From the keyword arguments of `train`."""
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
        functions = {"evaluator": self.evaluator, "callback": self.callback, **(self.metrics or {})}
        for name, function in functions.items():
            if function is not None and not callable(function):
                raise InputError(f"`{name}` must be a function, not {function!r}.")

    def check_against(self, config: FederatedConfig) -> None:
        """Refuses a part that the settings would contradict, or leave unused."""
        for name, flag in _FLAGS.items():
            if getattr(self, name) is not None and config.is_given(flag):
                raise InputError(f"Give your own {name} or --{flag}, not both.")
        if self.aggregator is not None and config.epsilon != math.inf:
            raise InputError(
                "filmfed cannot account for your own aggregator: set epsilon=math.inf. "
                "For an ε, write it as a `privacy.Mechanism`."
            )
        if self.mechanism and not config.clips:
            raise InputError("Your own mechanism needs a finite epsilon, or a noise_multiplier.")
        of_rounds = (self.mechanism, self.client_rule, self.codec, self.callback, self.model.loss)
        if not config.rounds and any(part is not None for part in of_rounds):
            raise InputError(
                "--algorithm=closed_form has no rounds, so it takes no mechanism, client rule, "
                "codec, callback or loss of your own."
            )

    def client_rule_for(self, settings: ClientSettings) -> "ClientRule":
        return self.client_rule or pkgutil.resolve_name(CLIENT_RULES[settings.client_rule])(
            settings
        )

    def codec_for(self, settings: CompressionSettings) -> "Codec | None":
        entry = CODECS[settings.compression]
        return self.codec or (pkgutil.resolve_name(entry)(settings) if entry else None)

    def named(self) -> dict[str, object]:
        """The parts that are set, other than TFF's."""
        names = [field.name for field in dataclasses.fields(self)]
        own = {name: getattr(self, name) for name in names if name not in ("model", *_TFF_PARTS)}
        return {name: part for name, part in own.items() if part is not None} | self.model.named()

    @functools.cached_property
    def fingerprints(self) -> dict[str, str]:
        """Taken once, since a part may change as it runs. They name the run's default folder."""
        return {name: fingerprint(part) for name, part in self.named().items()}

    @functools.cached_property
    def tff_fingerprints(self) -> dict[str, str | None]:
        """The first release took these parts too, and named its folders without them."""
        parts = {name: getattr(self, name) for name in _TFF_PARTS}
        return {name: None if part is None else fingerprint(part) for name, part in parts.items()}
