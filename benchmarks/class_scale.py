"""Time and peak memory of whole commands, with 2,000 and 20,000 classes and as many rows.

python -m benchmarks.class_scale

Each split has one example of each class. Each figure comes from a new process, and includes the
loading of TensorFlow. Times are CPU seconds.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

WIDTH, ROWS_PER_USER = 16, 20
_PRIVATE = "--adaptation=head --benchmark --noise_multiplier=1 --accountant=rdp"
_CLOSED_FORM = f"{_PRIVATE} --refinement_steps=1"
_DP_SGD = f"{_PRIVATE} --method=dp_sgd --epochs=1"
_ROUNDS = f"{_PRIVATE} --total_rounds=2 --clients_per_round=10"
CASES = {
    "read": "inspect --data_path=single.csv",
    "read_multi_label": "inspect --data_path=multi.csv",
    "rounds": f"fl-train --data_path=single.npz {_ROUNDS}",
    "rounds_multi_label": f"fl-train --data_path=single.npz --task=multi_label {_ROUNDS}",
    "fl_closed_form": f"fl-train --data_path=single.npz --algorithm=closed_form {_CLOSED_FORM}",
    "dp_sgd": f"train --data_path=single.npz {_DP_SGD}",
    "closed_form": f"train --data_path=single.npz --method=closed_form {_CLOSED_FORM}",
}


def write_data(folder: Path, classes: int) -> None:
    """Writes manifests of tiny images, with one label and with two, and a set of vectors."""
    rng, rows = np.random.default_rng(0), np.arange(classes)
    for row in range(classes):
        Image.fromarray(rng.integers(256, size=(4, 4), dtype="u1")).save(folder / f"{row}.bmp")
    for name, label in {"single": "c{}", "multi": "c{}|c{}"}.items():
        lines = (
            f"{row}.bmp,{label.format(row, (row + 1) % classes)},u{row // ROWS_PER_USER}\n"
            for row in range(classes)
        )
        (folder / f"{name}.csv").write_text("path,labels,client\n" + "".join(lines))
    split = {
        "x": rng.standard_normal((classes, WIDTH), np.float32),
        "y": rows,
        "client": rows // ROWS_PER_USER,
    }
    arrays = {f"{key}_{name}": split[key] for key in split for name in ("train", "test")}
    np.savez(folder / "single.npz", allow_pickle=False, **arrays)


def measure(folder: Path, case: str) -> dict[str, float]:
    """Runs one case in the folder of the data, and returns its time and its peak memory."""
    command = [sys.executable, "-m", "filmfed.flags.launcher", *CASES[case].split()]
    if "inspect" not in command:
        command.append(f"--output_dir={case}")
    environment = os.environ | {"FILMFED_CACHE": str(folder / "cache")}
    with open(folder / "log", "w") as log:
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit((folder / "log").read_text())
    return {
        "seconds": round(usage.ru_utime + usage.ru_stime, 1),
        "peak_rss_mb": usage.ru_maxrss >> (20 if sys.platform == "darwin" else 10),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--classes", type=int, nargs="+", default=[2_000, 20_000])
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args()
    for classes in options.classes:
        with tempfile.TemporaryDirectory() as name:
            write_data(Path(name), classes)
            for case in options.cases:
                figures = measure(Path(name), case)
                print(json.dumps({"classes": classes, "case": case} | figures), flush=True)


if __name__ == "__main__":
    main()
