"""Finds the folder of a request, and refuses one that holds another run."""

import contextlib
import dataclasses
import itertools
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from filmfed.errors import InputError
from filmfed.files import digest, plain
from filmfed.imagesets.dataset import Dataset
from filmfed.runs.permissions import keep_to_owner
from filmfed.runs.run_folder import RunFolder, locked_folder
from filmfed.runs.stored import CONFIG, Stored, read_config
from filmfed.spec.request import Request
from filmfed.spec.shared import FEATURES
from filmfed.training.identity import data_identity

_DEFAULT_PARENT = Path("runs")


@contextlib.contextmanager
def open_run(
    request: Request, dataset: Dataset | None = None, parts: Mapping[str, str] | None = None
) -> Iterator[tuple[RunFolder, Request]]:
    """Locks a run's folder, which is new or holds the same run.

    Args:
      request: What the user asks for.
      dataset: The data, if it was given from Python.
      parts: The fingerprint of each of the user's own parts that is in the run's identity.

    Yields:
      The folder, and the request with whatever a run that has begun there keeps.
    """
    parts, settings, given_data = dict(parts or {}), request.execution.folder, None
    if settings.output_dir:
        path = Path(settings.output_dir).expanduser()
    else:
        given_data = digest(data_identity(dataset)) if dataset else None
        path = default_folder(request, parts, given_data)
    with locked_folder(path, request.command, settings, parts, given_data) as run:
        if run.config:
            request = _continuing(run, request, parts)
        keep_to_owner(path)
        yield run, request


def default_folder(request: Request, parts: Mapping[str, str], given_data: str | None) -> Path:
    """Returns the folder under `runs/` that holds this run, or else a name for a new one.

    Stored runs are compared by their specs and not by their names, so a release may name folders
    in another way. A command that missed its folder would spend its ε again.

    Args:
      request: It names no folder.
      parts: As `open_run` takes them.
      given_data: A digest of data that was given from Python. It stays out of the name, where it
        could show whether someone is in the data, so such folders are numbered.
    """
    data_path, stored = request.config.value_of("data_path"), dict(_default_runs(request.command))
    for folder, config in stored.items():
        is_same_data = config["history"]["given_data"] in (given_data, None)
        if is_same_data and config.get("data_path") == data_path and config["parts"] == parts:
            with contextlib.suppress(InputError):  # Its flags may no longer go together.
                if Request.is_same_run(*_side_by_side(request, config)):
                    return folder
    key = digest(sorted(request.identifying_flags().items()), data_path, sorted(parts.items()))
    first = _DEFAULT_PARENT / f"{request.command}-{key[:8]}"
    later = (first.with_name(f"{first.name}-{number}") for number in itertools.count(2))
    return next(
        folder
        for folder in itertools.chain([first], later)
        if folder not in stored or stored[folder]["history"]["given_data"] == given_data
    )


def _default_runs(command: str) -> Iterator[tuple[Path, Stored]]:
    for path in sorted(_DEFAULT_PARENT.glob(f"{command}-*/{CONFIG}")):
        if re.fullmatch(rf"{command}-[0-9a-f]{{8}}(-\d+)?", path.parent.name):
            with contextlib.suppress(InputError):
                yield path.parent, read_config(path.parent)


def _side_by_side(request: Request, config: Stored) -> tuple[Request, Request]:
    """Returns the request and the stored run, alike in all that a resumed run may change."""
    own_parts = request.own_parts
    if config["resolved"].get("model_type") == FEATURES:
        own_parts |= {FEATURES}
    defaults = request.former_defaults | config["history"]["former_defaults"]
    now = dataclasses.replace(request, own_parts=own_parts, former_defaults=defaults)
    flags = {
        name: x for name, x in now.asked.recorded().items() if name not in now.config.binding()
    }
    flags |= {name: config[name] for name in now.config.binding() if name in config}
    return now, Request.from_recorded(request.command, flags, own_parts=own_parts)


def _continuing(run: RunFolder, request: Request, parts: Mapping[str, str]) -> Request:
    """Returns the request as the folder's run goes on with it, or refuses it."""
    if run.config["command"] != request.command:
        raise InputError(
            f"{run.path} holds a run of `{run.config['command']}`. Choose another --output_dir."
        )
    earlier_parts = run.config["parts"] if run.is_begun else parts
    run.refuse(
        [
            f"its {name.replace('_', ' ')} changed"
            for name in sorted({*earlier_parts, *parts})
            if earlier_parts.get(name) != parts.get(name)
        ]
    )
    now, then = _side_by_side(request, run.config)
    raised = now.growth_since(then)
    then = then.changed(**{name: now.asked.value_of(name) for name in raised})
    if not now.is_same_run(then):
        run.refuse(_differences(now, then))
    if not run.is_begun:
        return request
    run.go_on(raised, now.former_defaults)
    return dataclasses.replace(now, kept=run.resolved.get("kept", {}))


def _differences(now: Request, then: Request) -> list[str]:
    """Names the flags that differ. One that acts in only one of the runs follows from another."""
    ours, theirs = now.identifying_flags(), then.identifying_flags()
    names = [name for name in ours if name in theirs and ours[name] != theirs[name]]
    return [
        f"--{name} was {_shown(theirs[name])} and is now {_shown(ours[name])}" for name in names
    ] or ["its flags have another meaning now"]


def _shown(value: Any) -> Any:
    return "not given" if value is None else plain(value)
