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
    "fl-train": "Train a model by federated learning, with privacy for each user",
    "fl-sweep": "Run fl-train over a grid of settings and seeds",
    "fl-audit": "Test a federated run's ε by planting canary clients",
    "fl-cost": "Estimate the bytes and the time that federated training costs a device",
    "train": "Train a model on data in one place, with privacy for each example",
    "sweep": "Run train over a grid of settings and seeds",
    "attack": "Measure what a model leaks, by a membership inference attack (LiRA)",
    "pretrain": "Learn a feature extractor on public images",
    "probe": "Train a private classifier on frozen features",
    "inspect": "Show how your data is read, and save a sheet of sample images",
    "budget": "Convert between ε and noise, or add up the ε of run folders",
    "report": "Make tables and figures from run folders",
    "predict": "Label images with a trained run or an export",
    "export": "Write a trained run as a Keras, TFLite or ONNX file, or a SavedModel",
    "cache": "List or delete the private data in the cache",
    "doctor": "Print versions and devices, and check that training works on them",
}
_RESUME = {"resume": "Continue a run or a sweep from its folder"}  # It has none of its own.
_CENTRALIZED = ("train", "sweep", "attack", "pretrain", "probe")
_MISTAKE, _INTERRUPTED, _BROKEN_PIPE = 2, 130, 141


def usage() -> str:
    """Returns the list of commands that `filmfed --help` prints."""
    rows = "\n".join(f"  {name:<10}{summary}" for name, summary in (COMMANDS | _RESUME).items())
    return (
        "Usage: filmfed COMMAND [--flags]\n\n"
        f"filmfed fine-tunes pretrained image models under differential privacy.\n\n{rows}\n\n"
        "Start with `fl-train --preset=demo`. `COMMAND --help` explains one command."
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
