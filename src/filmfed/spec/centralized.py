"""Resolves the flags of a centralized command into its spec."""

import dataclasses

from filmfed.imagesets.settings import DataSettings, ExampleSettings
from filmfed.models.catalog import BackboneSettings
from filmfed.privacy.auditing.canaries import CanarySettings
from filmfed.privacy.mechanisms.settings import MechanismSettings
from filmfed.privacy.settings import PrivacySettings
from filmfed.spec import shared
from filmfed.spec.configs.centralized import ExampleBudget
from filmfed.spec.groups import (
    FeedbackSettings,
    LangevinSettings,
    ObjectiveSettings,
    PateSettings,
    PublicImageSettings,
)
from filmfed.spec.methods import (
    CentralMethod,
    DescentSpec,
    LangevinSpec,
    OptimizerSpec,
    PrototypesSpec,
)
from filmfed.spec.reader import FlagReader
from filmfed.spec.run import (
    CentralSpec,
    HeadSpec,
    PretrainSpec,
    ScoringSpec,
    SearchSpec,
    StatisticsSpec,
)

_RATES = {"adam": 3e-3, "sgd": 3e-2}
_RATES_OF_EVERY_WEIGHT = {"adam": 1e-4, "sgd": 1e-3}
_CLIP, _PROBE_CLIP, _LANGEVIN_CLIP = 1.0, 0.1, 5.0
_PROBE_STEP = 0.06  # The learning rate times the clip, for a probe's DP-SGD.


def train_spec(flags: FlagReader) -> CentralSpec:
    """Returns the spec of `train`.

    Under `--method=auto`, it is the spec that reads every flag which any choice could use.
    """
    name = flags("method")
    takes_steps = name in ("dp_sgd", "auto")
    search = _search(flags) if takes_steps else None
    by_rdp = search is not None and search.is_charged
    privacy = shared.privacy_of(flags, ExampleBudget, by_rdp=by_rdp)
    if name in ("closed_form", "auto"):
        closed_form = shared.closed_form_of(flags)
    method: CentralMethod
    if takes_steps:
        method = _descent(flags, privacy, search)
        if flags("mechanism") == "banded":
            method = dataclasses.replace(method, banded=MechanismSettings(bands=flags("bands")))
    else:
        method = closed_form if name == "closed_form" else PrototypesSpec()
    share = 0.0 if name == "closed_form" else flags("centring_share")
    head = HeadSpec(normalization="l2" if share else "none", centring_share=share)
    return dataclasses.replace(
        _spec(flags, privacy, head, method, is_automatic=name == "auto"),
        search=search,
        audit=flags.group(CanarySettings) if takes_steps and flags("audit") else None,
        scoring=ScoringSpec(interval=flags.aside("epochs_per_eval", 0)),
    )


def sweep_spec(flags: FlagReader) -> CentralSpec:
    """Returns the spec of one point of `sweep`."""
    flags.aside("grid")
    flags.aside("seeds")
    return train_spec(flags)


def attack_spec(flags: FlagReader) -> CentralSpec:
    """Returns the spec of `attack`, which is that of each shadow model, with their number."""
    privacy = shared.privacy_of(flags, ExampleBudget)
    spec = _spec(flags, privacy, HeadSpec(), _descent(flags, privacy, None))
    return dataclasses.replace(spec, shadow_models=flags("shadow_models"))


def probe_spec(flags: FlagReader) -> CentralSpec:
    """Returns the spec of `probe`, which is a centralized run with defaults of its own."""
    privacy = shared.privacy_of(flags, ExampleBudget)
    scoring = ScoringSpec(interval=flags.aside("epochs_per_eval", 1), splits=("validation", "test"))
    spec = _spec(flags, privacy, _probe_head(flags), _probe_method(flags, privacy))
    return dataclasses.replace(spec, scoring=scoring)


def pretrain_spec(flags: FlagReader) -> PretrainSpec:
    """Returns the spec of `pretrain`."""
    unused = ["label_smoothing"]
    if flags("objective") == "supervised":
        unused = ["temperature", "projection_layers", "projection_width"]
    path = flags("restore_model_path")
    return PretrainSpec(
        seed=flags("seed"),
        data=flags.group(PublicImageSettings),
        backbone=BackboneSettings(
            model_type=flags("model_type"),
            restore_model_path=path,
            random_weights=not path,
            image_size=flags("image_size"),
            width=flags("width"),
        ),
        objective=flags.group(ObjectiveSettings, without=unused),
    )


def _spec(
    flags: FlagReader,
    privacy: PrivacySettings | None,
    head: HeadSpec,
    method: CentralMethod,
    *,
    is_automatic: bool = False,
) -> CentralSpec:
    may_augment = isinstance(method, DescentSpec | LangevinSpec)
    return CentralSpec(
        seed=flags("seed"),
        data=flags.group(DataSettings),
        examples=flags.group(ExampleSettings),
        model=shared.model_of(
            flags,
            may_augment=may_augment,
            is_automatic=is_automatic,
            has_linear_head=head.kind == "linear",
        ),
        privacy=privacy,
        head=head,
        method=method,
    )


def _search(flags: FlagReader) -> SearchSpec | None:
    if not (trials := flags("tune_trials")):
        return None
    budget = PrivacySettings(epsilon=flags("epsilon"), noise_multiplier=flags("noise_multiplier"))
    if not flags("charge_tuning") and (not budget.is_private or flags("uncharged_tuning")):
        return SearchSpec(trials=trials, is_charged=False)
    flags.used["charge_tuning"] = True
    return shared.charged_search_of(flags)


def _descent(
    flags: FlagReader, privacy: PrivacySettings | None, search: SearchSpec | None
) -> DescentSpec:
    """A search chooses the clip. One outside ε chooses the rate, the epochs and the batch too."""
    trains_all = flags("adaptation") == "all"
    name = flags("optimizer", "sgd" if trains_all and not privacy else "adam")
    rate = (_RATES_OF_EVERY_WEIGHT if trains_all else _RATES)[name]
    if search and not search.is_charged:
        optimizer = _optimizer(flags, name, rate)
        return DescentSpec(epochs=1, batch_size=None, clip=None, optimizer=optimizer)
    return DescentSpec(
        epochs=flags("epochs"),
        batch_size=flags("batch_size"),
        clip=flags("l2_norm_clip", _CLIP) if privacy and not search else None,
        optimizer=_optimizer(flags, name, flags("learning_rate", rate)),
    )


def _optimizer(flags: FlagReader, name: str, rate: float) -> OptimizerSpec:
    momentum = flags("momentum") if name == "sgd" else 0.0
    return OptimizerSpec(name=name, learning_rate=rate, momentum=momentum)


def _probe_method(flags: FlagReader, privacy: PrivacySettings | None) -> CentralMethod:
    name = flags("method")
    if name == "prototypes":
        return PrototypesSpec()
    if name == "pate":
        has_checks = flags("vote_threshold") and privacy
        return flags.group(PateSettings, without=() if has_checks else ["threshold_noise_ratio"])
    steps = {"epochs": flags("epochs"), "batch_size": flags("batch_size")}
    if name == "dp_sgld":
        step_size = flags("learning_rate")
        clip = None if step_size else flags("l2_norm_clip", _LANGEVIN_CLIP)
        posterior = flags.group(LangevinSettings)
        return LangevinSpec(**steps, clip=clip, step_size=step_size, posterior=posterior)
    feedback = flags.group(FeedbackSettings) if name == "dp_dfa" else None
    clip = flags("l2_norm_clip", _PROBE_CLIP) if privacy or feedback else None
    optimizer_name = flags("optimizer", "sgd" if privacy else "adam")
    rate = _RATES[optimizer_name]
    if privacy and clip and optimizer_name == "sgd":
        rate = _PROBE_STEP / clip
    optimizer = _optimizer(flags, optimizer_name, flags("learning_rate", rate))
    return DescentSpec(**steps, clip=clip, optimizer=optimizer, feedback=feedback)


def _probe_head(flags: FlagReader) -> HeadSpec:
    kind = flags("head", "mlp" if flags("method") == "dp_dfa" else "linear")
    share = flags("centring_share")
    normalization = flags("normalization", "l2" if share else "group")
    statistics = None
    if flags("private_normalization"):
        statistics = StatisticsSpec(
            noise_multiplier=flags("statistics_noise"),
            mean_clip=flags("mean_clip"),
            square_clip=flags("square_clip"),
        )
    return HeadSpec(
        kind=kind,
        hidden_units=0 if kind == "linear" else flags("hidden_units"),
        normalization=normalization,
        norm_groups=flags("norm_groups") if normalization == "group" else None,
        centring_share=share,
        statistics=statistics,
    )
