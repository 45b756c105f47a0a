"""The commands behind `format_2`, and the script that ran them.

Commit e34082b wrote that folder, running this file in it. Never write it again.
"""

import json
import shutil
from pathlib import Path

import numpy as np

from filmfed import fl, imagesets, models
from filmfed.backend import tf
from filmfed.flags import launcher
from tests.stored.release_runs import (
    HEAD,
    IMAGES,
    RESNET,
    SHOTS,
    USERS,
    default_folder,
    dying_after_a_checkpoint,
)
from tests.stored.release_runs import RUNS as FORMAT_1_RUNS

FEDERATED = f"fl-train {HEAD} {USERS}"
NOISELESS = f"fl-train {RESNET} {USERS} --clients_per_round=40 --noise_multiplier=0"
RUNS = FORMAT_1_RUNS | {
    "banded": f"{FEDERATED} --mechanism=banded --bands=2",
    "blt": f"{FEDERATED} --mechanism=blt",
    "distributed": f"{FEDERATED} --mechanism=distributed --client_dropout=0.1",
    "local": f"{FEDERATED} --mechanism=local",
    "fixed_cohorts": f"{FEDERATED} --sampler=fixed --algorithm=fedavgm",
    "simulated_cohort": f"{FEDERATED} --simulated_clients_per_round=20 --accountant=rdp",
    "seeded": f"{FEDERATED} --noise_seed=1 --algorithm=fedavg --compression=top_k",
    "quantize": f"{FEDERATED} --compression=quantize --algorithm=fedprox --proximal_strength=0.1",
    "project": f"{FEDERATED} --compression=project",
    "personalized": f"{FEDERATED} --validation_clients=4 --personalize_epochs=1",
    "refined": f"{FEDERATED} --algorithm=closed_form --refinement_steps=2",
    "auto": f"fl-train {RESNET} --partition=iid --num_clients=40 --epsilon=8 --algorithm=auto",
    "auto_rounds": f"{FEDERATED} --algorithm=auto",
    "scaffold_noiseless": f"{NOISELESS} --adaptation=head --client_rule=scaffold",
    "lora_noiseless": f"{NOISELESS} --adaptation=lora --lora_rank=1",
    "all": f"fl-train {RESNET} {USERS} --adaptation=all --epsilon=8",
    "not_private": f"fl-train {RESNET} {USERS} --adaptation=head --epsilon=inf",
    # It reads `own.npz`, whose users have several labels an image and no test split.
    "own_data": "fl-train --data_path=own.npz --model_type=pixels --image_size=8 --epsilon=8 "
    "--adaptation=head --clients_per_round=10 --total_rounds=5 --test_fraction=0.2",
    "fl_audit": f"fl-audit {HEAD} {USERS} --canaries=20 --guesses=4",
    "fl_charged": f"fl-sweep {HEAD} {USERS} --charge_tuning --tune_trials=2",
    "dp_sgd_banded": f"train {HEAD} {SHOTS} --mechanism=banded --bands=2",
    "dp_sgd_seeded": f"train {HEAD} {SHOTS} --noise_seed=1 --optimizer=sgd",
    "dp_sgd_all": f"train {RESNET} {SHOTS} --adaptation=all --epsilon=8",
    "dp_sgd_audit": f"train {HEAD} {SHOTS} --audit --canaries=20 --guesses=4",
    "uncharged_tuning": f"train {HEAD} {SHOTS} --tune_trials=2",
    "central_closed_form": f"train {HEAD} {SHOTS} --method=closed_form --refinement_steps=2",
    "central_auto": f"train {RESNET} --examples_per_class=5 --epsilon=8 --method=auto",
    "probe": f"probe {HEAD} {SHOTS}",
}
EXPORTS = ("film.keras", "film", "film.tflite", "film.onnx", "lora_noiseless.keras")


def arguments(name, folder):
    return [*RUNS[name].split(), f"--output_dir={folder}"]


def write_own_data(path):
    rng = np.random.default_rng(0)
    images = rng.integers(256, size=(120, 8, 8, 3), dtype="u1")
    labels = (images[:, 0, 0] > 127).astype("u1")
    np.savez_compressed(path, x_train=images, y_train=labels, client_train=np.arange(120) // 2)


def train_own_model(folder):
    """A run that holds a user's Keras model as graphs."""
    layers = tf.keras.layers
    stack = [tf.keras.Input((8, 8, 3)), layers.Rescaling(1 / 255), layers.Flatten()]
    config = fl.FederatedConfig(epsilon=8, total_rounds=2, output_dir=folder)
    data = imagesets.from_arrays(dict(np.load("own.npz")))
    fl.train(config, data, model=tf.keras.Sequential([*stack, layers.Dense(3)]))


def main():
    folders = {line: default_folder(line) for line in RUNS.values()}
    Path("default_folders.json").write_text(json.dumps(folders, indent=2) + "\n")
    write_own_data("own.npz")
    for name in RUNS:
        assert launcher.run(arguments(name, f"finished/{name}")) == 0
        with dying_after_a_checkpoint():
            often = "--seconds_per_checkpoint=0"
            assert launcher.run([*arguments(name, f"half_done/{name}"), often]) == 130
    train_own_model("finished/own_model")
    for target in EXPORTS:
        run = f"finished/{Path(target).stem}"
        models.export(models.ExportConfig(run_dir=run, export_path=f"exports/{target}"))
    logits = {
        name: models.load_keras_model(f"finished/{name}")(IMAGES).numpy().tolist()
        for name in ("film", "lora_noiseless", "own_model")
    }
    Path("exports/logits.json").write_text(json.dumps(logits) + "\n")
    for pattern in ("*.png", ".lock"):  # No run reads them.
        for path in Path().rglob(pattern):
            path.unlink()
    shutil.rmtree("exports/film/assets")


if __name__ == "__main__":
    main()
