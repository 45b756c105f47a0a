"""Resolves the flags that the federated and the centralized commands have in common."""

import dataclasses
from typing import TypeVar

from filmfed.devices.settings import DeviceSettings
from filmfed.errors import InputError
from filmfed.models.adaptation import Adaptation
from filmfed.models.catalog import BACKBONES, HUB, AdaptationSettings, BackboneSettings, reads_text
from filmfed.privacy.settings import PrivacySettings
from filmfed.runs.settings import FolderSettings, WorkerSettings
from filmfed.spec.configs.shared import DEFAULT_REFINEMENT_STEPS
from filmfed.spec.methods import ClosedFormSpec
from filmfed.spec.reader import FlagReader
from filmfed.spec.run import Execution, ModelSpec, SearchSpec

_Budget = TypeVar("_Budget", bound=PrivacySettings)

FEATURES = "features"  # Among a user's own parts, it means that the data is feature vectors.
_NOT_BUILT_IN = {"model", "backbone", FEATURES}
_RESNET_OPTIONS = ("width", "feature_block", "feature_grid")


def execution_of(flags: FlagReader, *, uses_workers: bool) -> Execution:
    """Returns how a run is carried out. It reads the flags aside, as no part of the identity."""
    flags = flags.aside
    optional = ("engine", "physical_batch_size", "total_epsilon", "noise_seed")
    values = {name: flags(name) for name in optional if flags.has(name)}
    batch_flag = "eval_batch_size" if flags.has("eval_batch_size") else "physical_batch_size"
    if flags.has(batch_flag):
        values["eval_batch_size"] = flags(batch_flag)
    if uses_workers and (flags("workers") or flags("ray_address")):
        values["workers"] = flags.group(WorkerSettings)
    devices = flags.group(DeviceSettings)
    return Execution(folder=flags.group(FolderSettings), devices=devices, **values)


def privacy_of(flags: FlagReader, kind: type[_Budget], *, by_rdp: bool = False) -> _Budget | None:
    """Returns the budget, or None for --epsilon=inf.

    Args:
      flags: They must state a budget.
      kind: The class of the budget, whose fields are the flags to read.
      by_rdp: Whether only the Rényi accountant can price the run, whatever the flags say.
    """
    stated = PrivacySettings(epsilon=flags("epsilon"), noise_multiplier=flags("noise_multiplier"))
    if not stated.clips:
        return None
    if not stated.is_private:
        return kind(noise_multiplier=0)
    unused = ["accountant"] if by_rdp else []
    if flags("delta"):
        unused += ["paper_delta", "inverse_size_delta"]
    budget = flags.group(kind, without=unused)
    return dataclasses.replace(budget, accountant="rdp") if by_rdp else budget


def charged_search_of(flags: FlagReader) -> SearchSpec:
    """Returns a search whose cost is inside ε."""
    return SearchSpec(
        trials=flags("tune_trials"),
        is_charged=True,
        distribution=flags("trial_distribution"),
        public_validation=flags("public_validation"),
    )


def closed_form_of(flags: FlagReader) -> ClosedFormSpec:
    """Returns a closed-form head that has the whole budget."""
    is_built_in = not _NOT_BUILT_IN.intersection(flags.own_parts)
    return ClosedFormSpec(
        refinement_steps=flags("refinement_steps", DEFAULT_REFINEMENT_STEPS),
        chooses_layer=is_built_in and flags("choose_layer"),
    )


def model_of(
    flags: FlagReader, *, may_augment: bool, is_automatic: bool, has_linear_head: bool = True
) -> ModelSpec:
    """Returns the network.

    Args:
      flags: Those of a command that trains a classifier.
      may_augment: Whether the method can train on augmented images.
      is_automatic: Whether `auto` is still to choose the adaptation, unless that is given.
      has_linear_head: Only such a head can start from the classes' names.
    """
    backbone, adaptation = _backbone_of(flags), _adaptation_of(flags)
    is_open = is_automatic and not flags.config.is_given("adaptation")
    if backbone.model_type == HUB and adaptation.adapts_backbone and not is_open:
        raise InputError("--model_type=hub is a frozen extractor: use --adaptation=head.")
    augment = may_augment and flags("augment")
    may_cache = is_open or "backbone" in flags.own_parts or not adaptation.adapts_backbone
    is_built_in = not _NOT_BUILT_IN.intersection(flags.own_parts)
    takes_names = (
        reads_text(backbone.model_type) and has_linear_head and not backbone.random_weights
    )
    return ModelSpec(
        backbone=backbone,
        adaptation=adaptation,
        augment=augment,
        cached_views=flags("cached_views") if augment and may_cache else 0,
        mixed_precision=is_built_in and flags("mixed_precision"),
        prompt=flags("prompt") if takes_names and flags("text_prior") else None,
    )


def _backbone_of(flags: FlagReader) -> BackboneSettings:
    if FEATURES in flags.own_parts:
        return BackboneSettings()
    if "model" in flags.own_parts or "backbone" in flags.own_parts:
        return BackboneSettings(image_size=flags("image_size"))  # It must agree with the model's.
    model_type = flags("model_type")
    unused: list[str] = []
    # A `pretrain` run, given as the weights, may be of another type than the flag says.
    entry = None if flags("restore_model_path") else BACKBONES.get(model_type)
    if model_type == HUB or (entry and not entry.has_options):
        unused += _RESNET_OPTIONS
    if entry and not entry.has_weights:
        unused.append("random_weights")
    return flags.group(BackboneSettings, without=unused)


def _adaptation_of(flags: FlagReader) -> Adaptation:
    if "adaptation" in flags.own_parts:
        return AdaptationSettings().chosen_adaptation()
    if flags("adaptation") == "lora":
        return flags.group(AdaptationSettings).chosen_adaptation()
    return AdaptationSettings(adaptation=flags("adaptation")).chosen_adaptation()
