"""Kills a private run at random moments, and checks that it ends as an unbroken one does."""

import argparse
import csv
import json
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from filmfed.files import digest
from filmfed.runs.checkpoints import load_arrays

FLAGS = (
    "fl-train --dataset_name=digits --partition=iid --num_clients=200 --model_type=pixels "
    "--image_size=8 --adaptation=head --noise_multiplier=2 --noise_seed=1 --accountant=rdp "
    "--seconds_per_checkpoint=0"
)
_LONGEST_START_SECONDS = 300


def start(folder: Path, rounds: int) -> "subprocess.Popen[str]":
    """Starts or resumes the run, in a process of its own."""
    command = [sys.executable, "-m", "filmfed.flags.launcher", *FLAGS.split()]
    command += [f"--total_rounds={rounds}", f"--output_dir={folder}"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def stop_while_training(folder: Path, rounds: int, how: signal.Signals, delay: float) -> int:
    """Signals the run `delay` seconds after its first new checkpoint. Returns its exit status."""
    before, process = set(folder.glob("checkpoints/step-*")), start(folder, rounds)
    deadline = time.monotonic() + _LONGEST_START_SECONDS
    while set(folder.glob("checkpoints/step-*")) <= before and process.poll() is None:
        if time.monotonic() > deadline:
            break
        time.sleep(0.005)
    time.sleep(delay)
    process.send_signal(how)
    output = process.communicate()[0]
    assert "Traceback" not in output, output
    return process.returncode


def finish(folder: Path, rounds: int) -> dict[str, Any]:
    """Finishes the run, and returns everything about it that a break must not change."""
    process = start(folder, rounds)
    output = process.communicate()[0]
    assert process.returncode == 0, output
    with open(folder / "metrics.csv", newline="") as file:
        rows = [{**row, "seconds": None} for row in csv.DictReader(file)]
    weights = load_arrays(folder / "weights.safetensors")[0]
    return {
        "weights": {name: digest(value) for name, value in weights.items()},
        "rows": rows,
        "privacy": json.loads((folder / "result.json").read_text("utf-8"))["privacy"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--rounds", type=int, default=600)
    arguments, rng = parser.parse_args(), random.Random(0)
    with tempfile.TemporaryDirectory() as scratch:
        whole, broken = Path(scratch, "whole"), Path(scratch, "broken")
        statuses = []
        for _ in range(arguments.kills):
            if rng.random() < 0.4:  # While it starts, fills the cache or restores.
                process = start(broken, arguments.rounds)
                time.sleep(rng.uniform(0, 8))
                process.kill()
                statuses.append(process.wait())
            else:
                delay = rng.uniform(0, 0.2)
                statuses.append(
                    stop_while_training(broken, arguments.rounds, signal.SIGKILL, delay)
                )
        same = finish(broken, arguments.rounds) == finish(whole, arguments.rounds)
    print(json.dumps({"kills": statuses.count(-signal.SIGKILL), "equals_unbroken_run": same}))
    sys.exit(0 if same else 1)


if __name__ == "__main__":
    main()
