"""Time and memory of loading and partitioning generated data, at two sizes ten times apart.

python -m benchmarks.data_scale SCRATCH_DIR

The larger has a million rows, 100,000 users and 5,000 classes. Each figure comes from a new
process. Times are CPU seconds. The files take about 100 MB under SCRATCH_DIR, and are deleted.
"""

import argparse
import io
import json
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from filmfed.imagesets import DataSettings, load_dataset
from filmfed.imagesets.partition import federate
from filmfed.imagesets.settings import PartitionSettings
from filmfed.runs.run_folder import peak_rss_mb
from filmfed.training.identity import data_identity

CLASSES, ROWS_PER_USER, ROWS_PER_FOLDER = 5_000, 10, 10_000


def write_data(folder: Path, rows: int) -> None:
    """Writes a multi-label manifest of tiny images, and single-label vectors in `arrays/`."""
    rng, png = np.random.default_rng(0), io.BytesIO()
    Image.new("RGB", (8, 8)).save(png, "PNG")
    with open(folder / "list.csv", "w") as manifest:
        manifest.write("path,labels,client\n")
        for row, labels in enumerate(rng.integers(CLASSES, size=(rows, 3))):
            path = folder / f"{row // ROWS_PER_FOLDER}" / f"{row}.png"
            if row % ROWS_PER_FOLDER:
                os.link(path.with_stem(str(row - row % ROWS_PER_FOLDER)), path)
            else:
                path.parent.mkdir()
                path.write_bytes(png.getvalue())
            names = "|".join(f"class {label}" for label in labels)
            client = f"user {row // ROWS_PER_USER}" if row else "x" * 5_000
            manifest.write(f"{path.relative_to(folder)},{names},{client}\n")
    (folder / "arrays").mkdir()
    np.save(folder / "arrays" / "x_train", rng.random((rows, 4), np.float32))
    np.save(folder / "arrays" / "y_train", np.arange(rows) % CLASSES)


def measure(path: Path, partition: PartitionSettings) -> dict[str, Any]:
    """Returns the time to load, partition and fingerprint the data, and the peak memory."""
    figures: dict[str, Any] = {}

    def timed(name: str, action: Any) -> Any:
        started = time.process_time()
        result = action()
        figures[f"{name}_seconds"] = round(time.process_time() - started, 1)
        return result

    dataset = timed("load", lambda: load_dataset(DataSettings(data_path=str(path))))
    timed("partition", lambda: federate(dataset, partition, seed=0))
    timed("identity", lambda: data_identity(dataset))
    timed("identity_again", lambda: data_identity(dataset))
    return figures | {"peak_rss_mb": peak_rss_mb()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    options = parser.parse_args()
    fresh = multiprocessing.get_context("spawn")
    for rows in options.rows:
        with tempfile.TemporaryDirectory(dir=options.scratch) as name:
            folder, users = Path(name), rows // ROWS_PER_USER
            os.environ["FILMFED_CACHE"] = str(folder / "cache")
            write_data(folder, rows)
            cases = [
                ("list.csv", PartitionSettings(test_fraction=0.1, validation_clients=100)),
                ("arrays", PartitionSettings(partition="dirichlet", num_clients=users)),
            ]
            for data, partition in cases:
                with ProcessPoolExecutor(1, fresh) as process:
                    figures = process.submit(measure, folder / data, partition).result()
                case = {"rows": rows, "data": data, "partition": partition.partition}
                print(json.dumps(case | figures), flush=True)


if __name__ == "__main__":
    main()
