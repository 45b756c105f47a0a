"""What is known to be wrong with the ε that earlier releases stated. CHANGELOG.md explains each."""

from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any

HEADLINE = "filmfed 1.0.0 began this run, and its ε may not hold (see CHANGELOG.md):"
_TUNED_ON_PRIVATE_USERS = (
    "Its ε is false for the users that --validation_clients held out, who chose the best trial "
    "without noise (see CHANGELOG.md)."
)
_SAMPLED_IMAGES = 4096  # Of public data, for the check of overlap.
_ARRAYS, _MANIFESTS = (".npz", ".npy"), (".csv", ".tsv", ".txt")

Stored = Mapping[str, Any]


def corrections(config: Stored, privacy: Stored | None) -> list[str]:
    """Returns sentences on a run's `config.json`, and on its result's `privacy` if it has one."""
    if config.get("public_validation") and config.get("validation_clients"):
        return [_TUNED_ON_PRIVATE_USERS]
    if not config["history"]["first_release"]:
        return []
    if config["command"] == "pretrain":
        return list(_of_pretraining(config))
    is_private = config.get("epsilon") not in (None, "inf") or config.get("noise_multiplier")
    if not is_private or config["command"] in ("sweep", "fl-sweep"):  # Their runs speak for them.
        return []
    return [
        HEADLINE,
        *_of_accounting(config, privacy),
        *_of_training(config),
        *_of_data(config),
        *_of_public_inputs(config),
    ]


def _of_pretraining(config: Stored) -> Iterator[str]:
    from_a_set = config.get("data_path") or config.get("dataset_name")
    if from_a_set and (config["resolved"].get("population") or 0) > _SAMPLED_IMAGES:
        yield (
            "filmfed 1.0.0 began this extractor, which may record only a sample of its images. "
            "A private run on it may miss private images among them (see CHANGELOG.md)."
        )


def _of_accounting(config: Stored, privacy: Stored | None) -> Iterator[str]:
    if not privacy:
        return
    if privacy["epsilon"] == 0:
        yield "Its ε of 0 may be an error of rounding. Price it again with `budget`."
    is_fixed = privacy["steps"] < 2 or config["command"] == "attack" or config.get("tune_trials")
    if is_fixed or config["history"]["extended_from"]:
        return
    aimed = float((privacy["hypothetical"] or privacy)["epsilon"])
    if config.get("epsilon") is None or aimed > float(config["epsilon"]) * 1.001:
        yield "It may have been extended. If so, state the ε of the most steps you would have run."


def _of_training(config: Stored) -> Iterator[str]:
    if config.get("augment") and not config["command"].startswith("fl-"):
        yield (
            "Its ε is false: with --augment, one added example changed the views of the others. "
            "Train again in a new folder."
        )
    yield (
        "That release's noise was not cryptographic, and most of it had no tails, "
        "so the true δ may be larger."
    )
    if config.get("num_clients") and config.get("partition") == "natural":
        yield "Its ε is for the users that --num_clients kept. That draw is outside ε."


def _of_data(config: Stored) -> Iterator[str]:
    suffix = PurePath(config.get("data_path") or "").suffix.lower()
    # The user's own folder, or data given from Python, may have been of any form.
    is_unknown = not config.get("dataset_name") and suffix not in _ARRAYS + _MANIFESTS
    if (suffix in _ARRAYS or is_unknown) and config["resolved"].get("model_type") != "features":
        yield (
            "If its images were arrays of another type than uint8, their range was guessed from "
            "all of them, and ε may be false unless that range is public."
        )
    if suffix in _MANIFESTS or is_unknown:
        yield (
            "If one row of a manifest could decide between one label and several an image, or the "
            "file's encoding, ε may be false unless the kind of task is public."
        )


def _of_public_inputs(config: Stored) -> Iterator[str]:
    if config["resolved"].get("model_type") == "hub":
        yield "Its ε may be false if the hub model mixes the images of a batch, as batch norm can."
    elif config.get("restore_model_path"):
        yield (
            "If `pretrain` made its extractor, only a sample was checked for overlap, "
            "and private images may be among the public ones."
        )
    if config.get("method") == "pate":
        yield "Only a sample of PATE's public set was checked, and it may hold private images."
