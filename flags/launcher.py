"""The front door: `filmfed COMMAND --flags`."""

import errno
import gc
import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence

import filmfed
from filmfed.errors import InputError, suggestion
from filmfed.flags.command import Command
from filmfed.memory import is_out_of_memory

COMMANDS = {
    "fl-train": "Federated training under user-level DP",
    "fl-sweep": "A grid of federated runs",
    "fl-audit": "A federated run with canary clients, and a lower bound on its ε",
    "fl-cost": "What federated training sends, and how long its devices take",
    "train": "Centralized few-shot training under example-level DP",
    "sweep": "A grid of centralized runs",
    "attack": "Membership inference (LiRA)",
    "pretrain": "Learn a feature extractor on public images",
    "probe": "A private classifier on frozen features",
    "inspect": "How data is understood, and a sheet of sample images, before any training",
    "budget": "The noise for an ε or the ε for a noise, or the total ε of run folders",
    "report": "Tables and figures from run folders",
    "predict": "Labels from a trained run",
    "export": "A trained run as a Keras model or a SavedModel",
    "cache": "The private data that the cache holds, and its removal",
    "doctor": "Versions, devices, and a short check that a GPU gives the CPU's results",
}
_RESUME = {"resume": "Go on with a run folder, with no flags to repeat"}  # It has none of its own.
_CENTRALIZED = ("train", "sweep", "attack", "pretrain", "probe")
_MISTAKE, _INTERRUPTED, _BROKEN_PIPE = 2, 130, 141


def usage() -> str:
    """Returns the list of commands that `filmfed --help` prints."""
    rows = "\n".join(f"  {name:<10}{summary}" for name, summary in (COMMANDS | _RESUME).items())
    return (
        f"Usage: filmfed COMMAND [--flags]\n\n{rows}\n\n"
        "Try `fl-train --preset=demo`, or `COMMAND --help`."
    )


def command(name: str) -> Command:
    """Imports and returns the command of this name."""
    if name not in COMMANDS:
        hint = suggestion(name, COMMANDS | _RESUME) or " See --help."
        raise InputError(f"There is no command {name!r}.{hint}")
    module = f"centralized.{name}" if name in _CENTRALIZED else name.replace("fl-", "federated.")
    return importlib.import_module(f"filmfed.flags.{module}").COMMAND


def run(arguments: Sequence[str]) -> int:
    """Runs one command line, and returns its exit status."""
    name = arguments[0] if arguments else "--help"
    try:
        if name in ("--help", "-h", "help", "--version"):
            print(filmfed.__version__ if name == "--version" else usage())
            return 0
        if name == "resume":
            from filmfed.flags.resume import resume

            return resume(arguments[1:], command)
        return command(name).execute(name, COMMANDS[name], arguments[1:])
    except InputError as error:
        message = str(error)
    except MemoryError as error:
        message = f"Out of memory. {str(error) or 'A setting or the data is too large'}."
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE
    except OSError as error:
        message = f"{error.strerror or error}" + (f": {error.filename}." if error.filename else ".")
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            message += " Free some space, and run the same command again to carry on."
    except KeyboardInterrupt:
        print(
            "\nInterrupted. The same command, or `resume`, carries on from here.", file=sys.stderr
        )
        return _INTERRUPTED
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        message = (
            "The model does not fit in the device's memory. Close other programs that use it, "
            "or choose a smaller model."
        )
    print(f"Error: {message}", file=sys.stderr)
    return _MISTAKE


def main() -> None:
    """Runs the process's command line, and exits with its status."""
    gc.set_threshold(50_000)  # Importing and tracing make millions of objects that all live on.
    for stream in (sys.stdout, sys.stderr):  # Many a locale's encoding has no ε.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(run(sys.argv[1:]))


if __name__ == "__main__":
    main()
