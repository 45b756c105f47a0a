"""A command with its flags, resolved once. Everything else gets specs from here, and not flags."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Self

from filmfed.console import log
from filmfed.errors import InputError
from filmfed.files import digest
from filmfed.settings import Settings
from filmfed.spec import centralized, federated
from filmfed.spec.configs.centralized import AttackConfig, SweepConfig, TrainConfig
from filmfed.spec.configs.federated import AuditConfig, FederatedConfig, FederatedSweepConfig
from filmfed.spec.configs.pretraining import PretrainConfig
from filmfed.spec.configs.probe import ProbeConfig
from filmfed.spec.grid import Point, grid_points
from filmfed.spec.methods import RoundsSpec
from filmfed.spec.reader import FlagReader
from filmfed.spec.run import Execution
from filmfed.spec.shared import execution_of

Flags = dict[str, Any]


class _Command(NamedTuple):
    """A command's config class and its resolver, and for a sweep the command of its runs."""

    config: type[Settings]
    resolve: Callable[[FlagReader], Any]
    each_run: str | None = None


COMMANDS = {
    "fl-train": _Command(FederatedConfig, federated.federated_spec),
    "fl-audit": _Command(AuditConfig, federated.audit_spec),
    "fl-sweep": _Command(FederatedSweepConfig, federated.sweep_spec, "fl-train"),
    "train": _Command(TrainConfig, centralized.train_spec),
    "sweep": _Command(SweepConfig, centralized.sweep_spec, "train"),
    "probe": _Command(ProbeConfig, centralized.probe_spec),
    "attack": _Command(AttackConfig, centralized.attack_spec),
    "pretrain": _Command(PretrainConfig, centralized.pretrain_spec),
}
_LENGTHS = ("total_rounds", "epochs")
# These reach the noise only through the plan, which has a key of its own. So an extended run draws
# as an unbroken one does.
_OF_THE_PLAN = (*_LENGTHS, "epsilon", "delta", "paper_delta", "inverse_size_delta", "accountant")


class Resolution(NamedTuple):
    """What a config resolves to.

    Attributes:
      spec: What is computed.
      execution: How it is computed.
      acting: The value in effect of each flag that entered the spec's identity.
      used: The same of every flag that has any effect.
    """

    spec: Any
    execution: Execution
    acting: Flags
    used: Flags


@dataclasses.dataclass(frozen=True, eq=False)
class Request:
    """What a user asked for.

    Attributes:
      command: A name in `COMMANDS`.
      config: The flags, as they were given.
      own_parts: The names of the parts that were given from Python.
      former_defaults: What flags stood for when the run began, if that is no longer their default.
      kept: The ε and δ for which the run's noise was calibrated when it began.
      chosen: The values that `auto` chose.
    """

    command: str
    config: Settings
    own_parts: frozenset[str] = frozenset()
    former_defaults: Flags = dataclasses.field(default_factory=dict)
    kept: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    chosen: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        kind = COMMANDS[self.command].config
        if not isinstance(self.config, kind):
            raise InputError(f"This takes a {kind.__name__}, not a {type(self.config).__name__}.")

    @classmethod
    def from_recorded(cls, command: str, flags: Mapping[str, Any], **fields: Any) -> Self:
        """Returns the request of a stored run. A secret flag that was set gets a stand-in."""
        config = COMMANDS[command].config.from_recorded(flags)
        if flags.get("noise_seed"):
            config = config.changed(noise_seed=0)
        return cls(command, config, **fields)

    def changed(self, **flags: Any) -> Self:
        """Returns the same request with other values of some flags."""
        return dataclasses.replace(self, config=self.config.changed(**flags))

    def resolved(self, config: Settings, **overrides: Any) -> Resolution:
        """Resolves a config of this command, with unchecked `overrides` of its flags."""
        flags = FlagReader(config, self.own_parts, overrides)
        spec = COMMANDS[self.command].resolve(flags)
        has_rounds = isinstance(getattr(spec, "method", None), RoundsSpec)
        uses_workers = has_rounds or self.command in ("fl-sweep", "sweep", "attack")
        execution = execution_of(flags, uses_workers=uses_workers)
        return Resolution(spec, execution, flags.used, flags.aside.used | flags.used)

    @functools.cached_property
    def asked(self) -> Settings:
        """The flags that were given, with the run's former defaults for those that were not."""
        config, former = self.config, self.former_defaults
        left_open = [name for name in config.names() if not config.is_given(name)]
        return config.changed(**{name: former[name] for name in left_open if name in former})

    @functools.cached_property
    def in_effect(self) -> Settings:
        """The flags that were asked for, with what the run keeps and what `auto` chose."""
        return self.asked.changed(**self.kept, **self.chosen)

    @functools.cached_property
    def points(self) -> list[Point]:
        """The points of a sweep's grid. Any other command has one, which changes nothing."""
        each_run = COMMANDS[self.command].each_run
        if not each_run:
            return [{}]
        return grid_points(self.config.value_of("grid"), COMMANDS[each_run].config)

    @functools.cached_property
    def _resolution(self) -> Resolution:
        return self.resolved(self.in_effect.changed(**self.points[0] if self.has_runs else {}))

    @property
    def spec(self) -> Any:
        """The spec of the run, or of a sweep's first point."""
        return self._resolution.spec

    @property
    def execution(self) -> Execution:
        """How the run is carried out."""
        return self._resolution.execution

    @property
    def has_runs(self) -> bool:
        """Whether this is a sweep whose points are runs of their own, and not a charged search."""
        is_charged = self.command == "fl-sweep" and self.config.value_of("charge_tuning")
        return COMMANDS[self.command].each_run is not None and not is_charged

    @property
    def is_automatic(self) -> bool:
        """Whether the user left the method to `auto`."""
        return _is_automatic(self.config)

    def _at_each_point(self, config: Settings) -> Iterator[tuple[Settings, Resolution]]:
        for point in self.points:
            at_point = config.changed(**point)
            yield at_point, self.resolved(at_point)

    def _identities(self) -> Iterator[object]:
        """Until `auto` has seen the data, a run is known only by the flags that it could use."""
        yield self.config.is_given("noise_seed")
        for config, resolution in self._at_each_point(self.asked):
            if _is_automatic(config):
                yield {name: config.value_of(name) for name in resolution.acting}
            else:
                yield resolution.spec

    def is_same_run(self, other: "Request") -> bool:
        """Returns whether both compute the same thing. Sweeps must be given the same grid."""
        pairs = zip(self._identities(), other._identities(), strict=True)
        return all(ours == theirs for ours, theirs in pairs)

    @functools.cached_property
    def _as_asked(self) -> tuple[Flags, Flags]:
        """The flags that enter the identity, and all that are used, at any point."""
        acting: Flags = {}
        used: Flags = {}
        for _, resolution in self._at_each_point(self.asked):
            acting |= resolution.acting
            used |= resolution.used
        return acting, used

    def recorded(self) -> Flags:
        """Returns every flag as `config.json` holds it.

        A flag that cannot act has its default, and one that acts has its value in effect. What is
        left to `auto` or to a sweep's runs stays None.
        """
        given, (_, used) = self.asked.recorded(), self._as_asked
        if self.has_runs:
            return given
        varied = {name for point in self.points for name in point}
        recorded = type(self.config).defaults(with_fallbacks=not self.is_automatic)
        for name, value in used.items():
            recorded[name] = given[name] if self.is_automatic or name in varied else value
        if "noise_seed" in given:  # Only whether it was set.
            recorded["noise_seed"] = given["noise_seed"]
        return recorded

    def effective_config(self) -> Any:
        """Returns the config with the value in effect of every flag that acts."""
        return self.in_effect.changed(**self._resolution.acting)

    def identifying_flags(self) -> Flags:
        """Returns those of the recorded flags that a resumed run must keep."""
        acting, _ = self._as_asked
        names = [name for name in self.config.binding() if name in acting or name == "noise_seed"]
        recorded = self.recorded()
        return {name: recorded[name] for name in names}

    def unused(self) -> list[str]:
        """Returns the names of the flags that were given, and that have no effect."""
        used: set[str] = set()
        for _, resolution in self._at_each_point(self.config.changed(**self.chosen)):
            used.update(resolution.used)
        given = [name for name in self.config.names() if self.config.is_given(name)]
        return [name for name in dict.fromkeys([*given, *self.points[0]]) if name not in used]

    def announce_unused(self) -> None:
        """Names, in one notice, the flags that have no effect."""
        if names := self.unused():
            log.warning(
                "With its other settings, this command makes no use of %s.",
                ", ".join(f"--{name}" for name in names),
            )

    def growth_since(self, earlier: "Request") -> Flags:
        """Returns the earlier value of each flag that has been raised, and that may be."""
        search = getattr(self.spec, "search", None)
        if self.command in ("attack", "pretrain"):
            return {}
        names = ("epsilon",) if search and not self.has_runs else ("epsilon", *_LENGTHS)
        then, now = (each._in_numbers(names) for each in (earlier, self))
        return {name: then[name] for name in now if then.get(name, math.inf) < now[name] < math.inf}

    def _in_numbers(self, names: tuple[str, ...]) -> Flags:
        values = self.identifying_flags()
        for name in set(names).intersection(values):
            if values[name] is None and not self.is_automatic:
                values[name] = self.config.fallback(name)
        return {name: values[name] for name in names if values.get(name) is not None}

    def noise_key(self) -> str:
        """Returns a digest of the settings that shape what the noise is added to.

        Flags that are off are left out, so that a new flag does not change a seeded run's noise.
        """
        acting, binding = self._resolution.acting, self.config.binding()
        names = [name for name in sorted(acting) if name in binding and name not in _OF_THE_PLAN]
        return digest([(name, acting[name]) for name in names if acting[name]])

    def shortest_flags(self) -> Flags:
        """Returns the fewest of the flags that give the same run."""
        shortest = Request(self.command, self.asked, self.own_parts)
        defaults, (acting, _) = type(self.config).defaults(), self._as_asked
        names = [name for name in self.config.names() if name in acting or name == "grid"]
        for name in filter(self.asked.is_given, names):
            with contextlib.suppress(InputError):  # Another flag needs this one.
                shorter = shortest.changed(**{name: defaults[name]})
                if name != "grid" and shorter.is_same_run(shortest):
                    shortest = shorter
        config = shortest.config
        return {name: config.value_of(name) for name in names if config.is_given(name)}


def _is_automatic(config: Settings) -> bool:
    return "auto" in (getattr(config, "algorithm", None), getattr(config, "method", None))
