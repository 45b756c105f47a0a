"""How federated training scales: to FLAIR's size, with the cohort, over rounds, over workers."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from PIL import Image

from benchmarks.federated_speed import contend

USERS, LABELS = 41_131, 17


def user_sizes() -> np.ndarray:
    """Returns log-normal sizes, fitted to FLAIR's users: median 2, mean 8.4, at most 4,151."""
    draws = np.random.default_rng(0).lognormal(0.55, 1.75, USERS)
    return np.clip(np.round(draws), 1, 4151).astype(int)


def watch(flags: str, folder: Path) -> dict[str, Any]:
    """Runs fl-train, sampling the memory of it and its children."""
    command = [sys.executable, "-m", "filmfed.flags.launcher", "fl-train", *flags.split()]
    started, samples, began = time.perf_counter(), [], []
    process = psutil.Popen(
        [*command, "--benchmark", f"--output_dir={folder}"],
        stderr=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
    )

    def note_the_progress_bar() -> None:
        text = b""
        while chunk := os.read(process.stderr.fileno(), 4096):
            text += chunk
            if b"Round:" in text and not began:
                began.append(time.perf_counter() - started)
        if process.wait():
            sys.stderr.buffer.write(text)

    reader = threading.Thread(target=note_the_progress_bar)
    reader.start()
    while reader.is_alive():
        try:
            family = [process, *process.children(recursive=True)]
            if began and not (folder / "weights.safetensors").exists():
                samples.append(sum(member.memory_info().rss for member in family) >> 20)
        except psutil.NoSuchProcess:
            pass
        reader.join(0.5)
    result = json.loads((folder / "result.json").read_text("utf-8"))
    return {
        "first_round_starts_after": began[0],
        "total_seconds": time.perf_counter() - started,
        "seconds_per_round": result["seconds_per_round"],
        "peak_mb": result["peak_rss_mb"],
        "mb_by_fifth_of_the_run": [int(np.median(p)) for p in np.array_split(samples, 5) if len(p)],
    }


def flair_images(scratch: Path, more: str) -> dict[str, Any]:
    """Measures two rounds on FLAIR's raw layout and size. The files link to a few pictures."""
    from filmfed.imagesets.readers.flair.index import COARSE_LABELS

    rng, images = np.random.default_rng(0), scratch / "flair" / "small_images"
    images.mkdir(parents=True)
    for index in range(16):
        blocks = Image.fromarray(rng.integers(256, size=(32, 32, 3), dtype=np.uint8))
        blocks.resize((256, 256)).save(images / f"{index}.jpg")
    owners, entries = np.repeat(np.arange(USERS), user_sizes()), []
    for index, owner in enumerate(owners.tolist()):
        if index >= 16:
            os.link(images / f"{index % 16}.jpg", images / f"{index}.jpg")
        labels = [COARSE_LABELS[index % LABELS], COARSE_LABELS[owner % LABELS]]
        entries.append(
            {
                "user_id": f"user{owner}",
                "image_id": str(index),
                "labels": labels,
                "fine_grained_labels": labels,
                "partition": "train",
            }
        )
    (images.parent / "labels_and_metadata.json").write_text(json.dumps(entries))
    flags = (
        f"--preset=flair_true_epsilon,resnet18,film --data_path={images.parent} --total_rounds=2"
    )
    return {
        "images": len(owners),
        **watch(f"{flags} --clients_per_round=10 {more}", scratch / "run"),
    }


def flair_head(scratch: Path, more: str) -> dict[str, Any]:
    """Measures the paper's 5,000 rounds of 200 users, on vectors of ViT-B's 768 features."""
    rng, owners = np.random.default_rng(0), np.repeat(np.arange(USERS), user_sizes())
    features = rng.standard_normal((len(owners), 768), np.float32)
    np.savez(
        scratch / "flair.npz",
        x_train=features,
        y_train=features[:, :LABELS] > 1,
        client_train=owners,
    )
    del features
    flags = f"--preset=flair_true_epsilon,head --noaugment --data_path={scratch}/flair.npz"
    return {"vectors": len(owners), **watch(f"{flags} {more}", scratch / "run")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["flair_images", "flair_head", "cohort", "workers"])
    parser.add_argument("data", nargs="?", help="CIFAR-100, as .npz, for cohort and workers")
    parser.add_argument("--set", action="append", default=[], help="NAME=VALUE, for flair_…")
    options = parser.parse_args()
    if options.what in ("cohort", "workers"):
        small = (sys.executable, "filmfed_round", "small", options.data, 4)
        if options.what == "cohort":
            found = {size: contend(*small, f"clients_per_round={size}") for size in (80, 800)}
        else:
            found = {
                count: contend(*small, f"workers={count}", "threads_per_worker=1")
                for count in (1, 2)
            }
    else:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["FILMFED_CACHE"] = scratch
            measure = {"flair_images": flair_images, "flair_head": flair_head}[options.what]
            found = measure(Path(scratch), " ".join(f"--{each}" for each in options.set))
    print(json.dumps(found))


if __name__ == "__main__":
    main()
