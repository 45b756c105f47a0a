"""The commands behind `format_1/finished`, `half_done` and `exports`, and the script that ran them.

Commit c19c161 wrote those folders, running this file in `format_1`. Never write them again.
"""

import contextlib
import json
import shutil
from pathlib import Path
from unittest import mock

import numpy as np

from filmfed import models
from filmfed.flags import launcher
from filmfed.runs.run_folder import RunFolder

PIXELS = "--dataset_name=digits --model_type=pixels --image_size=8 --adaptation=head"
RESNET = "--dataset_name=digits --random_weights --width=4 --image_size=8 --feature_block=1"
USERS = "--partition=iid --num_clients=40 --clients_per_round=10 --total_rounds=5"
SHOTS = "--examples_per_class=5 --batch_size=25 --epochs=2"
HEAD = f"{RESNET} --adaptation=head --epsilon=8"
PROBE = f"probe {HEAD} {SHOTS} --hidden_units=4"
RUNS = {
    "dp_ftrl": f"fl-train {HEAD} {USERS} --algorithm=dp_ftrl",
    "closed_form": f"fl-train {HEAD} {USERS} --algorithm=closed_form",
    "closed_form_start": f"fl-train {HEAD} {USERS} --closed_form_start=0.5",
    "fixed_clip": f"fl-train {HEAD} {USERS} --target_unclipped_quantile=0 --algorithm=fedyogi",
    "film": f"fl-train {RESNET} {USERS} --epsilon=8 --augment",
    # Nothing in these two is random, so a half-done one must end where the finished one did.
    "film_noiseless": f"fl-train {RESNET} {USERS} --clients_per_round=40 --noise_multiplier=0",
    "dp_sgd_noiseless": f"train {RESNET} {SHOTS} --batch_size=50 --epochs=4 --noise_multiplier=0",
    "dp_sgd": f"train {RESNET} {SHOTS} --epsilon=8 --augment",
    "prototypes": f"train {HEAD} {SHOTS} --method=prototypes --centring_share=0.1",
    "least_squares": f"train {HEAD} {SHOTS} --method=least_squares",
    "charged_tuning": f"train {HEAD} {SHOTS} --tune_trials=2 --charge_tuning",
    "dp_sgld": f"{PROBE} --method=dp_sgld --burn_in_epochs=1 --private_normalization",
    "dp_dfa": f"{PROBE} --method=dp_dfa",
    "pate": f"{PROBE} --method=pate --num_teachers=3 --teacher_steps=2 --max_queries=20 "
    "--public_data_path=digits --public_split=test",
    "attack": f"attack {HEAD} {SHOTS} --shadow_models=24",
    "pretrain": "pretrain --model_type=small_rn18 --width=1 --image_size=8 --num_images=100 "
    "--batch_size=4 --epochs=2 --projection_width=2",
    "sweep": f"sweep {HEAD} {SHOTS} --grid=learning_rate=0.01,0.1 --seeds=1",
    "fl_sweep": f"fl-sweep {HEAD} {USERS} --grid=server_learning_rate=0.01,0.1 --seeds=1",
}
NAMED = [
    "fl-train --preset=demo",
    "fl-train --preset=flair_true_epsilon,vitb16,film --data_path=flair",
    f"fl-audit {PIXELS} --epsilon=1 --noise_seed=3",
    *RUNS.values(),
]
IMAGES = (np.arange(2 * 8 * 8 * 3, dtype="f4") % 251).reshape(2, 8, 8, 3)


def arguments(name, folder):
    return [*RUNS[name].split(), f"--output_dir={folder}"]


def default_folder(line):
    from filmfed.experiments.naming import folder_of  # As the release had it.

    command, *flags = line.split()
    return folder_of(launcher.command(command).parse(flags)[0], command).name


@contextlib.contextmanager
def dying_after_a_checkpoint():
    """After the second, or after the only one."""
    save = RunFolder.save

    def save_and_die(run, checkpoint):
        save(run, checkpoint)
        if checkpoint.step == 2:
            raise KeyboardInterrupt

    with (
        mock.patch.object(RunFolder, "save", save_and_die),
        mock.patch.object(RunFolder, "finish", side_effect=KeyboardInterrupt),
    ):
        yield


def main():
    Path("default_folders.json").write_text(
        json.dumps({line: default_folder(line) for line in NAMED}, indent=2) + "\n"
    )
    for name in RUNS:
        assert launcher.run(arguments(name, f"finished/{name}")) == 0
        with dying_after_a_checkpoint():
            often = "--seconds_per_checkpoint=0"
            assert launcher.run([*arguments(name, f"half_done/{name}"), often]) == 130
    for target in ("film.keras", "film"):
        models.export(models.ExportConfig(run_dir="finished/film", export_path=f"exports/{target}"))
    logits = models.load_keras_model("finished/film")(IMAGES).numpy().tolist()
    Path("exports/logits.json").write_text(json.dumps(logits) + "\n")
    for pattern in ("*.png", ".lock"):  # No run reads them.
        for path in Path().rglob(pattern):
            path.unlink()
    shutil.rmtree("exports/film/assets")


if __name__ == "__main__":
    main()
