"""Which of a run's flags could change its result. Runs are compared by those alone."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from filmfed.runs.settings import RunSettings, WorkerSettings

Flags = Mapping[str, Any]


def flag_names(*classes: Any) -> list[str]:
    return [field.name for group in classes for field in dataclasses.fields(group)]


# The flags of the mechanism, which a run without privacy does not have.
PRIVACY_FLAGS = (
    *("noise_multiplier", "delta", "inverse_size_delta", "accountant", "mechanism", "bands"),
    *("l2_norm_clip", "target_unclipped_quantile", "clip_learning_rate", "clipped_count_stddev"),
    "simulated_clients_per_round",
)
_SEEDS_AND_SPEED = (
    *flag_names(RunSettings, WorkerSettings),
    *("noise_seed", "physical_batch_size", "download", "client_datasets_random_seed"),
    *("rounds_per_eval", "epochs_per_eval", "eval_batch_size", "compile", "tf32", "dry_run"),
    *("total_epsilon", "paper_delta"),  # Runs are compared by the δ that they had.
)
_OF_ADAPTIVE_CLIPPING = ("clip_learning_rate", "clipped_count_stddev")
_OF_ROUNDS = (
    *("total_rounds", "clients_per_round", "sampler", "closed_form_start", "client_dropout"),
    "server_learning_rate_decay",
    *("server_learning_rate", "server_momentum", "compression", "bits", "kept_fraction"),
    *("l2_norm_clip", "target_unclipped_quantile", *_OF_ADAPTIVE_CLIPPING),
)
_OF_LOCAL_TRAINING = (
    *("client_epochs_per_round", "client_batch_size", "client_learning_rate", "client_clipnorm"),
    *("proximal_strength", "client_rule", "client_momentum", "client_learning_rate_decay"),
)
_OF_DESCENT = ("epochs", "batch_size", "learning_rate", "optimizer", "momentum", "l2_norm_clip")
# A flag, the values at which it puts other flags to use, and those flags.
_USED_ONLY_WITH = (
    ("adaptation", ("lora",), ("lora_rank", "lora_scale", "lora_train_a")),
    ("augment", (True,), ("cached_views",)),
    ("partition", ("dirichlet", "pachinko"), ("dirichlet_alpha",)),
    ("compression", ("top_k", "project"), ("kept_fraction",)),
    ("audit", (True,), ("canaries", "guesses")),
    ("charge_tuning", (True,), ("trial_distribution", "public_validation")),
    ("head", ("mlp", "cnn"), ("hidden_units",)),
    ("private_normalization", (True,), ("statistics_noise", "mean_clip", "square_clip")),
    ("method", ("least_squares",), ("ridge",)),
    ("method", ("dp_sgld",), ("prior_deviation", "burn_in_epochs")),
    ("method", ("dp_dfa",), ("activation_clip", "feedback_norm", "feedback_output")),
    ("method", ("pate",), ("public_data_path", "public_split", "num_teachers", "max_queries")),
    ("method", ("pate",), ("max_answers", "vote_threshold", "threshold_noise_ratio")),
    ("method", ("pate",), ("teacher_steps", "teacher_learning_rate")),
)
# Flags that are newer than some run folders, with the value that those runs had in effect.
_AS_BEFORE = {
    "mechanism": "gaussian",
    "client_rule": "sgd",
    "compression": "none",
    "client_dropout": 0,
    "client_momentum": 0,
    "client_learning_rate_decay": 1,
    "server_learning_rate_decay": 1,
    "buffers": 2,
    "corrupt_clients": 0,
    "personalize_epochs": 0,
    "test_fraction": 0,
    "paper_splits": False,
    "refinement_steps": 0,
    "benchmark": False,
    "uncharged_tuning": False,
}


def effective(flags: Flags) -> dict[str, Any]:
    """Leaves out flags that are not set too, so that runs from before a flag existed match."""
    unused = {*_SEEDS_AND_SPEED, *_unused(flags)}
    return {
        name: value
        for name, value in flags.items()
        if name not in unused and value is not None and value != _AS_BEFORE.get(name)
    }


def _unused(flags: Flags) -> Iterator[str]:
    for switch, values, names in _USED_ONLY_WITH:
        if switch in flags and flags[switch] not in values:
            yield from names
    if flags.get("epsilon") == "inf":
        yield from PRIVACY_FLAGS
    if flags.get("method") in ("prototypes", "least_squares", "closed_form", "pate"):
        yield from _OF_DESCENT
    if flags.get("optimizer") == "adam":
        yield "momentum"

    algorithm = flags.get("algorithm")
    if algorithm == "closed_form":
        yield from _OF_ROUNDS
        if not flags.get("personalize_epochs"):
            yield from _OF_LOCAL_TRAINING
    if algorithm in ("fedadam", "fedyogi", "fedprox", "fedavg"):
        yield "server_momentum"
    if algorithm == "dp_ftrl" and flags.get("mechanism") in (None, "tree"):
        yield from ("mechanism", "sampler", "target_unclipped_quantile", *_OF_ADAPTIVE_CLIPPING)
    if flags.get("target_unclipped_quantile") == 0:
        yield from _OF_ADAPTIVE_CLIPPING
