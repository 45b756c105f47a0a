"""How well exports agree with `predict` in a Python without filmfed, and what --quantize costs.

`agreement` trains a head on each pretrained backbone, and gives its exports JPEG files of mixed
sizes, which they must resize themselves. `quantized` scores ResNet-18's two TFLite files on a test
split. Each prints one line of JSON for each export. Runs are kept in --work_dir, and used again.
"""

import argparse
import json
import math
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.special import softmax
from sklearn.datasets import load_sample_images

from filmfed import centralized, models
from filmfed.models.catalog import BACKBONES

FORMATS = {
    "saved_model": "",
    "tflite": ".tflite",
    "8_bit": ".tflite",
    "onnx": ".onnx",
    "keras": ".keras",
}
PRETRAINED = [name for name, entry in BACKBONES.items() if entry.repository]
# The widths and heights of the crops, of photographs of 640 by 427.
SIZES = [(640, 427), (500, 375), (320, 427), (224, 224), (301, 97), (120, 400), (64, 48), (25, 31)]


def write_photos(folder: Path) -> None:
    """Writes crops of scikit-learn's two photographs as JPEG files, with a class for each."""
    rng = np.random.default_rng(0)
    for label, photo in enumerate(load_sample_images().images):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        for index, (width, height) in enumerate(SIZES):
            top, left = rng.integers(np.subtract(photo.shape[:2], (height, width)) + 1)
            crop = Image.fromarray(photo[top : top + height, left : left + width])
            crop.save(folder / str(label) / f"{index}.jpg", quality=90)


def plain_logits(python: str, export: Path, files: list[str]) -> np.ndarray:
    """Returns the logits [files, classes] that another Python gets from an export."""
    script = Path(__file__).with_name("exports_plain.py")
    done = subprocess.run([python, "-I", script, export, *files], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return np.array(json.loads(done.stdout.splitlines()[-1]))


def agreement(options: argparse.Namespace) -> None:
    """Prints how far each export's probabilities are from those of `predict` with its run."""
    photos = options.work_dir / "photos"
    if not photos.exists():
        write_photos(photos)
    for backbone in options.backbones:
        side = 70 if backbone.startswith("dinov2") else 64  # A whole number of patches.
        run = options.work_dir / (f"{backbone}-lanczos" if options.lanczos else backbone)
        config = centralized.TrainConfig(
            data_path=photos,
            output_dir=run,
            model_type=backbone,
            image_size=side,
            lanczos_size=side if options.lanczos else None,
            adaptation="head",
            epsilon=math.inf,
            epochs=3,  # Few, as a confident head would hide differences.
            batch_size=2 * len(SIZES),
            learning_rate=1e-3,
        )
        centralized.train(config)
        expected = models.predict(models.PredictConfig(run_dir=run, data_path=photos))
        for name in options.formats:
            with tempfile.TemporaryDirectory() as scratch:
                path = Path(scratch) / f"model{FORMATS[name]}"
                quantize = name == "8_bit"
                models.export(models.ExportConfig(run_dir=run, export_path=path, quantize=quantize))
                found = softmax(plain_logits(options.plain_python, path, expected.names), 1)
            wanted = expected.probabilities
            row = {
                "run": run.name,
                "format": name,
                "same_labels": f"{(found.argmax(1) == wanted.argmax(1)).sum()}/{len(found)}",
                "largest_difference": float(f"{np.abs(found - wanted).max():.2g}"),
                "range_of_probabilities": round(float(np.ptp(wanted[:, 0])), 2),
            }
            print(json.dumps(row), flush=True)


def quantized(options: argparse.Namespace) -> None:
    """Prints the size and the test accuracy of a ResNet-18, with float and with 8-bit weights."""
    run = options.work_dir / f"quantized-{options.image_size}"
    config = centralized.TrainConfig(
        data_path=options.data_path,
        output_dir=run,
        image_size=options.image_size,
        adaptation="head",
        epsilon=8,
        noise_seed=0,
    )
    print(json.dumps({"run_accuracy": centralized.train(config)["test"]["accuracy"]}), flush=True)
    labels = np.load(options.data_path)["y_test"]
    for quantize in (False, True):
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch) / "model.tflite"
            models.export(models.ExportConfig(run_dir=run, export_path=path, quantize=quantize))
            logits = plain_logits(options.plain_python, path, [options.data_path])
            row = {
                "quantize": quantize,
                "megabytes": round(path.stat().st_size / 1e6, 2),
                "accuracy": float((logits.argmax(1) == labels).mean()),
            }
        print(json.dumps(row), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["agreement", "quantized"])
    parser.add_argument("--plain_python", required=True, help="One that lacks filmfed.")
    parser.add_argument("--work_dir", type=Path, default=Path("runs/exports"))
    parser.add_argument("--backbones", nargs="+", choices=PRETRAINED, default=PRETRAINED)
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=list(FORMATS))
    parser.add_argument("--lanczos", action="store_true", help="Train with --lanczos_size.")
    parser.add_argument("--data_path", help="For quantized, a .npz file with a test split.")
    parser.add_argument("--image_size", type=int, default=112, help="For quantized.")
    options = parser.parse_args()
    {"agreement": agreement, "quantized": quantized}[options.part](options)


if __name__ == "__main__":
    main()
