"""The default name of a run's folder, which no later release may change.

Under another name the same command would start afresh, and spend its ε again.
"""

import dataclasses
import itertools
from collections.abc import Mapping
from pathlib import Path

from filmfed.files import digest
from filmfed.runs.settings import RunSettings
from filmfed.runs.stored import read_config

# The settings of the first release. Never add to them: a later one counts only where it is set.
_ALWAYS_HASHED = """
    accountant activation_clip adaptation algorithm audit augment batch_size binary_label
    burn_in_epochs cached_views canaries centring_share charge_tuning client_batch_size
    client_clipnorm client_datasets_random_seed client_epochs_per_round client_learning_rate
    clients_per_round clip_learning_rate clipped_count_stddev closed_form_start dataset_name
    delta dirichlet_alpha epochs epsilon examples_per_class examples_per_client feature_block
    feature_grid feedback_norm feedback_output guesses head hidden_units image_size
    inverse_size_delta l2_norm_clip label_smoothing learning_rate max_answers
    max_elements_per_client max_participation max_queries mean_clip method min_separation
    mixed_precision model_type momentum noise_multiplier noise_seed norm_groups normalization
    num_clients num_examples num_images num_teachers objective optimizer partition
    prior_deviation private_normalization projection_layers projection_width proximal_strength
    public_data_path public_split public_validation random_weights restore_model_path ridge
    sampler seed server_learning_rate server_momentum shadow_models simulated_clients_per_round
    single_image square_clip statistics_noise target_unclipped_quantile teacher_learning_rate
    teacher_steps temperature threshold_noise_ratio total_rounds trial_distribution tune_trials
    use_fine_grained_labels validation_clients vote_threshold weight_decay width
"""
# Of those, the ones that a command did not have at first.
_ADDED_LATER = {
    "fl-sweep": ("charge_tuning", "public_validation", "trial_distribution", "tune_trials"),
}


def binding(settings: RunSettings) -> list[str]:
    """The settings that a resumed run must keep."""
    fields = dataclasses.fields(settings)
    return [field.name for field in fields if not field.metadata["may_change"]]


def folder_of(settings: RunSettings, command: str, parts: Mapping[str, str] | None = None) -> Path:
    """`parts` has the fingerprint of each of the user's own objects."""
    if settings.output_dir:
        return Path(settings.output_dir).expanduser()
    recorded = settings.recorded()
    always = set(_ALWAYS_HASHED.split()).difference(_ADDED_LATER.get(command, ()))
    fields = {field.name: field for field in dataclasses.fields(settings)}

    def is_set(name: str) -> bool:
        is_given = settings.is_automatic and settings.is_given(name)
        return is_given or getattr(settings, name) != fields[name].default

    naming = [name for name in binding(settings) if fields[name].metadata["names_folder"]]
    names = [name for name in naming if name in always or is_set(name)]
    values = sorted((name, recorded.get(name)) for name in [*names, "data_path"])
    identity = digest(values + sorted((parts or {}).items()))
    return Path("runs") / f"{command}-{identity[:8]}"


def folder_for_data(default: Path, data: str) -> Path:
    """Each data set in memory gets its own folder: `default`, then that name with -2, -3, ...

    The names are numbered, since a digest in them could show whether someone is in the data.
    """
    configs = default.parent.glob(f"{default.name}*/config.json")
    owners = {path.parent: read_config(path.parent)["history"]["given_data"] for path in configs}
    if own := [folder for folder, owner in owners.items() if owner == data]:
        return min(own)
    if not owners.get(default):  # A folder from before this was recorded checks its data itself.
        return default
    numbered = (default.with_name(f"{default.name}-{number}") for number in itertools.count(2))
    return next(folder for folder in numbered if folder not in owners)
