"""filmfed's two engines, pfl and stock TFF in turn on each workload, with ratios of speed."""

import argparse
import json
import subprocess
import sys
import tempfile
from typing import Any

from benchmarks.probe_scale import matrix_product_gflops
from benchmarks.workloads import WORKLOADS

# Of direct convolutions in ResNet-18 at 64 px: forward, and backward to the inputs or the weights.
_GFLOP_PER_IMAGE = {"film": 0.6, "all": 0.9}
_LONGEST_SECONDS = 7200


def contend(python: str, module: str, *arguments: object) -> dict[str, Any]:
    """Runs a benchmark module in a process of its own, and returns the figures that it prints.

    Its output goes to a file, since TFF's worker would hold a pipe open.
    """
    command = [python, "-m", f"benchmarks.{module}", *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as output:
        subprocess.run(command, stdout=output, stderr=output, timeout=_LONGEST_SECONDS)
        output.seek(0)
        text = output.read()
    lines = [line for line in text.splitlines() if line.startswith('{"seconds"')]
    if not lines:
        sys.exit(f"{module} failed:\n{text[-3000:]}")
    return dict(json.loads(lines[-1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="CIFAR-100, as .npz")
    parser.add_argument("workloads", nargs="*", default=["small", "large", "head", "all"])
    parser.add_argument("--peer_python", help="A Python with pfl. Without it, pfl is left out.")
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--tff_rounds", type=int, default=3, help="0 leaves --engine=tff out.")
    parser.add_argument("--stock_rounds", type=int, default=2, help="0 leaves stock TFF out.")
    parser.add_argument("--set", action="append", default=[], help="NAME=VALUE, for filmfed.")
    options = parser.parse_args()
    for name in options.workloads:
        workload, rate = WORKLOADS[name], matrix_product_gflops()
        rounds = options.rounds * (25 if workload.adaptation == "head" else 1)
        ours = contend(sys.executable, "filmfed_round", name, options.data, rounds, *options.set)
        found: dict[str, Any] = {"workload": name, "matrix_product_gflops": rate, "filmfed": ours}
        if workload.image_size == 64 and (cost := _GFLOP_PER_IMAGE.get(workload.adaptation)):
            found["share_of_limit"] = cost * workload.images_per_round / ours["seconds"] / rate
        peers = [
            ("tff_engine", sys.executable, "filmfed_round", options.tff_rounds, ["engine=tff"]),
            ("pfl", options.peer_python, "peers.pfl_peer", options.rounds, []),
            ("stock_tff", sys.executable, "peers.stock_tff_peer", options.stock_rounds, []),
        ]
        for peer, python, module, rounds, settings in peers:
            if python and rounds:
                theirs = contend(
                    python, module, name, options.data, rounds, *options.set, *settings
                )
                found[peer] = theirs | {"ratio": theirs["seconds"] / ours["seconds"]}
        print(json.dumps(found), flush=True)


if __name__ == "__main__":
    main()
