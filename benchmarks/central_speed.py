"""The speed and memory of DP-Adam beside Opacus or TF Privacy, and of `attack`.

Run one workload a process.
"""

import argparse
import dataclasses
import json
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from filmfed import centralized
from filmfed.imagesets import load_dataset

WORKLOADS: dict[str, dict[str, Any]] = {
    "dp-r50": {"model_type": "resnet50", "adaptation": "film", "image_size": 128, "batch_size": 16},
    "dp-vit": {"model_type": "vitb16", "adaptation": "film", "image_size": 224, "batch_size": 8},
    "dp-head": {
        "model_type": "resnet50",
        "adaptation": "head",
        "image_size": 128,
        "batch_size": 16,
    },
}
_EPOCHS_ON_FEATURES = 100


def ours(
    data_path: str, workload: dict[str, Any], steps: int, folder: str, engine: str = "batched"
) -> dict[str, float]:
    """Returns filmfed's speed and memory, without the first step or the filling of the cache."""
    config = centralized.TrainConfig(
        **workload,
        data_path=data_path,
        benchmark=True,
        random_weights=workload["model_type"] == "resnet50",  # Time does not depend on them.
        num_examples=steps * workload["batch_size"],
        epochs=_EPOCHS_ON_FEATURES if workload["adaptation"] == "head" else 1,
        noise_multiplier=1.0,
        accountant="rdp",
        noise_seed=0,
        engine=engine,
        output_dir=Path(folder) / engine,
    )
    dataset = load_dataset(config)
    # Scoring is not timed, and would take most of the run.
    dataset = dataclasses.replace(
        dataset, validation=None, test=dataset.train.subset(np.arange(16))
    )
    result = centralized.train(config, dataset)
    return {name: result[name] for name in ("examples_per_second", "peak_rss_mb")}


def opacus(python: str, data_path: str, workload: dict[str, Any], steps: int) -> dict[str, float]:
    """Returns the speed and memory of Opacus, which runs under another Python."""
    flags = [f"--{name}={value}" for name, value in (workload | {"steps": steps}).items()]
    command = [python, str(Path(__file__).parent / "peers" / "opacus_peer.py"), data_path, *flags]
    return dict(json.loads(subprocess.check_output(command).splitlines()[-1]))


def shadow_models(data_path: str, folder: str) -> dict[str, float]:
    """Times an attack with 257 ResNet-18 heads at 10 shots: 100 full-batch epochs at ε = 8."""
    config = centralized.AttackConfig(
        data_path=data_path, examples_per_class=10, epochs=100, epsilon=8, output_dir=folder
    )
    started = time.perf_counter()
    result = centralized.attack(config)
    online = result["attack"]["online"]
    return {
        "seconds": time.perf_counter() - started,
        "peak_rss_mb": result["peak_rss_mb"],
        "auc": online["auc"],
        "tpr_at_fpr": online["tpr_at_fpr"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=[*WORKLOADS, "shadow-models"])
    parser.add_argument("data_path", help="CIFAR-100, as .npz")
    parser.add_argument("--peer_python", help="A Python that has Opacus")
    parser.add_argument("--tf_privacy", action="store_true", help="Time that engine too")
    parser.add_argument("--steps", type=int, default=8)
    options = parser.parse_args()
    found: dict[str, Any] = {"workload": options.workload}
    with tempfile.TemporaryDirectory() as folder:
        if options.workload == "shadow-models":
            found |= shadow_models(options.data_path, folder)
        else:
            job = options.data_path, WORKLOADS[options.workload], options.steps
            peer = opacus(options.peer_python, *job) if options.peer_python else None
            found |= {"filmfed": ours(*job, folder), "opacus": peer}
            rate = found["filmfed"]["examples_per_second"]
            if peer:
                found["ratio"] = rate / peer["examples_per_second"]
            if options.tf_privacy:  # It comes last, since the peak of memory is the process's.
                plain = ours(*job, folder, "tf_privacy")["examples_per_second"]
                found["tf_privacy"] = {"examples_per_second": plain, "ratio": rate / plain}
    print(json.dumps(found))


if __name__ == "__main__":
    main()
