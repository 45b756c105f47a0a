"""`resume RUN_DIR`: runs a folder's own command again."""

import contextlib
import os
import secrets
from collections.abc import Callable, Sequence
from pathlib import Path

from filmfed.console import log
from filmfed.errors import InputError
from filmfed.flags.command import Command, Values
from filmfed.runs.disclosure import PLACES
from filmfed.runs.stored import CONFIG, Stored, read_config
from filmfed.spec.request import COMMANDS

HELP = """Usage: filmfed resume RUN_DIR [--flags]

Continues the run or the sweep in RUN_DIR, with the flags that it was started with.
You may add any flag of the original command, and it overrides the stored value.

Examples:
  filmfed resume runs/photos
  filmfed resume runs/photos --total_rounds=200 --epsilon=12
  filmfed resume runs/photos --data_path=moved/photos --workers=4"""


def resume(arguments: Sequence[str], command_named: Callable[[str], Command]) -> int:
    """Runs the command of the folder that the first argument names, and returns its exit status.

    Args:
      arguments: The folder, and then any flags that take the place of its own.
      command_named: Returns a command by its name.
    """
    if {"--help", "-h", "--helpfull"} & set(arguments):
        print(HELP)
        return 0
    if not arguments or arguments[0].startswith("-"):
        raise InputError("Name the run's folder first, as in `resume runs/photos`.")
    folder = Path(arguments[0]).expanduser()
    if not (folder / CONFIG).is_file():
        raise InputError(f"{folder} is not a run folder, since it has no {CONFIG}.")
    config = read_config(folder)
    command = command_named(config["command"])
    values = command.given(arguments[1:], _stored_flags(folder, config))
    if config.get("noise_seed") and "noise_seed" not in values:
        log.info(
            "The run had a --noise_seed, which is not stored. Any noise that is still to be drawn "
            "is new, so the result cannot be repeated. To keep it repeatable, give the seed."
        )
        values["noise_seed"] = secrets.randbits(128)
    directory = _directory_of_paths(config, values)
    values["output_dir"] = str(folder if directory == "." else folder.absolute())
    with contextlib.chdir(directory):
        return command.main(*command.configs(values)) or 0


def _stored_flags(folder: Path, config: Stored) -> Values:
    has_data = any(config.get(name) for name in ("data_path", "dataset_name", "grid"))
    if config["parts"] or not (has_data or config["command"] == "pretrain"):
        raise InputError(
            f"The run in {folder} was given its data or some of its parts from Python. Run the "
            "same program again, which resumes it."
        )
    stored = COMMANDS[config["command"]].config.from_recorded(config)
    # The account remembers its cap, and a later run may have changed it.
    names = [name for name in stored.names() if stored.is_given(name) and name != "total_epsilon"]
    return {name: stored.value_of(name) for name in names}


def _directory_of_paths(config: Stored, values: Values) -> str:
    """Returns where the run began, if its stored paths are relative and lead somewhere there."""
    began_in = config["history"]["working_directory"]
    places = [name for name in PLACES if name != "output_dir" and values.get(name)]
    paths = [values[name] for name in places if not os.path.isabs(values[name])]
    is_unchanged = all(values[name] == config[name] for name in places)
    if began_in in (None, os.getcwd()) or not is_unchanged:
        return "."
    return began_in if any(os.path.exists(os.path.join(began_in, x)) for x in paths) else "."
