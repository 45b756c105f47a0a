"""Checks a GPU's results against the CPU's, times three workloads, and prints a table to send us.

It needs no data, and downloads only the weights of ResNet-18.
"""

import argparse
import importlib.util
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.datasets import load_sample_images

from benchmarks.federated_speed import contend
from benchmarks.workloads import CLASSES, WORKLOADS
from filmfed.flags import doctor
from filmfed.flags.route_check import CPU, Route, run_routes

_ROUNDS = {"flair": 10, "cifar": 4, "flair-all": 10}  # Uneven cohorts need more for a median.
_COMPARED = (
    "fl-train --data_path=few.npz --benchmark --adaptation=film --image_size=224 --augment "
    "--total_rounds=2 --clients_per_round=8 --client_batch_size=4 --algorithm=fedavg "
    "--l2_norm_clip=0.1 --target_unclipped_quantile=0 --noise_multiplier=0.0001 --noise_seed=0 "
    "--client_learning_rate=0.1 --accountant=rdp"
)
_DEFAULT, _AGAIN = (Route(name, ("--compile=always",)) for name in ("TensorFloat-32", "again"))
_PRECISIONS = (
    Route("float32", ("--compile=always", "--notf32")),
    _DEFAULT,
    Route("bfloat16", ("--compile=always", "--mixed_precision")),
)


def write_crops(path: Path, count: int, classes: int) -> None:
    """Writes 32 px crops of a photograph, in the place of CIFAR-100. A client has eight."""
    photograph, rng = load_sample_images().images[0][::2, ::2], np.random.default_rng(0)
    corners = rng.integers(np.subtract(photograph.shape[:2], 32), size=(count, 2))
    crops = np.stack([photograph[y : y + 32, x : x + 32] for y, x in corners])
    rows = np.arange(count)
    np.savez(path, x_train=crops, y_train=rows % classes, client_train=rows // 8)


def comparison(folder: Path) -> Iterator[tuple[str, str]]:
    """Yields how far two private rounds of FiLM end from the CPU's, and whether they repeat."""
    write_crops(folder / "few.npz", 64, 4)
    found = run_routes({"run": _COMPARED.split()}, [*_PRECISIONS, _AGAIN, CPU], folder)
    outcomes = {route: each["run"] for route, each in found.items()}
    for route, outcome in outcomes.items():
        if outcome.failure:
            sys.exit(f"The run {route.name!r} failed. {outcome.failure}")
    for route in _PRECISIONS:
        gap = outcomes[route].difference_from(outcomes[CPU])
        yield route.name, f"{gap:.1e} of the weights' movement from the CPU's result"
    gap = outcomes[_AGAIN].difference_from(outcomes[_DEFAULT])
    yield "The same --noise_seed again", f"differs by {gap:.1e}" if gap else "repeats exactly"


def timing(name: str, data: Path, peer_python: str | None, settings: list[str]) -> str:
    """Returns a row of the table. Rounds are medians, without the first."""
    arguments = name, data, _ROUNDS[name], *settings
    ours = contend(sys.executable, "filmfed_round", *arguments)
    rate = WORKLOADS[name].images_per_round / ours["seconds"]
    cells = [name, f"{ours['first_seconds']:.0f}", f"{ours['seconds']:.3f}", f"{rate:,.0f}", "", ""]
    if peer_python:
        theirs = contend(peer_python, "peers.pfl_peer", *arguments)["seconds"]
        cells[-2:] = f"{theirs:.3f}", f"{theirs / ours['seconds']:.1f}"
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--peer_python",
        default=sys.executable if importlib.util.find_spec("pfl") else None,
        help="A Python with pfl, PyTorch and timm. Default: this one, if it has pfl.",
    )
    parser.add_argument("--set", action="append", default=[], help="NAME=VALUE, for timed runs.")
    options, started = parser.parse_args(), time.monotonic()
    doctor.print_rows(doctor.machine())
    if not doctor.gpu_status()[0]:
        sys.exit("There is no GPU that filmfed can use, and a CPU would take hours.")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        doctor.print_rows(comparison(folder))
        write_crops(folder / "many.npz", 10_000, CLASSES)
        print("\n| Workload | First round, s | Later rounds, s | Images/s | pfl, s | Times pfl |")
        print("| --- " * 6 + "|", flush=True)
        for name in _ROUNDS:
            print(timing(name, folder / "many.npz", options.peer_python, options.set), flush=True)
    print(f"\nThis took {time.monotonic() - started:.0f} s. Please send us all of the above.")


if __name__ == "__main__":
    main()
