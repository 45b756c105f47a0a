"""Command lines written for `federated_main.py`, the few-shot paper's own program."""

import dataclasses
import math
from pathlib import Path

from filmfed.console import log
from filmfed.errors import InputError
from filmfed.flags.command import Command, Values
from filmfed.settings import Settings, setting
from filmfed.spec.configs.federated import FederatedConfig

_RENAMED = {
    "tfrecords_dir": "data_path",
    "save_model_dir": "output_dir",
    "image_height": "image_size",
    "image_width": "image_size",
}
_NOT_NEEDED = {
    "clients_per_thread": "clients are batched by --physical_batch_size",
    "best_val_loss": "the last round's model is the one reported",
}
_KERAS_WEIGHTS = (".h5", ".hdf5", ".npz", ".tf")


@dataclasses.dataclass(frozen=True, kw_only=True)
class AuthorsFlags(Settings):
    """From the paper's federated_main.py"""

    tfrecords_dir: str | None = setting(
        None,
        "The authors' name for --data_path. It also applies their defaults (--preset=authors) to "
        "the flags that you do not give.",
    )
    save_model_dir: str | None = setting(None, "The authors' name for --output_dir.")
    image_height: int | None = setting(None, "Sets --image_size, since images are square.")
    image_width: int | None = setting(None, "Sets --image_size, since images are square.")
    use_latest_checkpoint: bool = setting(
        False, "Has no effect, since a run always resumes from its last checkpoint."
    )
    clients_per_thread: int | None = setting(
        None, "Has no effect, since --physical_batch_size decides how clients are batched."
    )
    best_val_loss: float | None = setting(
        None, "Has no effect, since the result is always the last round's model.", at_most=math.inf
    )


def translate(values: Values) -> Values:
    """Returns the given flags, with those of the authors' program turned into ours."""
    values = dict(values)
    for old, new in _RENAMED.items():
        if old in values and values.setdefault(new, values[old]) != values[old]:
            reason = " Images are square." if new == "image_size" else ""
            raise InputError(
                f"--{old}={values[old]} disagrees with a {new} of {values[new]}.{reason}"
            )
    for name, reason in _NOT_NEEDED.items():
        if name in values:
            log.info("--%s has no effect: %s.", name, reason)
    if "tfrecords_dir" in values:
        values = _with_authors_defaults(values)
    return values


def _with_authors_defaults(values: Values) -> Values:
    if Path(path := values.get("restore_model_path", "")).suffix in _KERAS_WEIGHTS:
        raise InputError(
            f"{path} is in the authors' format, which filmfed does not read. Leave out "
            "--restore_model_path to use this model type's published weights, which may differ."
        )
    defaults = Command(FederatedConfig, print).given(["--preset=authors"])
    if "noise_multiplier" in values:
        del defaults["epsilon"]
    if taken := [f"--{name}={value}" for name, value in defaults.items() if name not in values]:
        log.info("With --tfrecords_dir, the authors' defaults apply: %s", " ".join(taken))
    if values.get("epsilon") == 0:
        log.warning("--epsilon=0 is taken as inf, as in the paper's code: no privacy at all.")
        values["epsilon"] = math.inf
    return defaults | values
