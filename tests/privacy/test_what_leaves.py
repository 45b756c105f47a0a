"""A release, an export and a report show nothing of one record but what ε covers.

Both runs of a pair get the same noise, and so much of it that a record's clipped contribution
vanishes in rounding. All that ε covers is then equal, so any byte that differs is a leak.
For a longer search, set FILMFED_LEAK_CASES.
"""

import dataclasses
import json
import os
import shutil
import tempfile
import zipfile
from pathlib import Path
from unittest import mock

import hypothesis
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image

from filmfed.flags import launcher
from filmfed.privacy.secret import Secret

PLACE, USER, RARE = "st-marys-ward", "nurse-okonkwo", "hiv-positive"
USERS, CLASSES = 30, ("cat", "dog", "eel")
DROWNED = "--noise_multiplier=1e12 --noise_seed=0 --accountant=rdp --adaptation=head"
ROUNDS = "--total_rounds=2 --clients_per_round=10 --l2_norm_clip=1e-12 --clip_learning_rate=1e-13"
STEPS = "--epochs=2 --l2_norm_clip=1e-12"
HELD_OUT = ["", "--test_fraction=0.3"]
OF_USERS = [HELD_OUT, ["", "--validation_clients=5"], ["", "", "--num_clients=25"]]
OF_EXAMPLES = [[*HELD_OUT, "--examples_per_class=8", "--num_examples=30"]]
RECIPES = [
    "",
    "--client_rule=scaffold --personalize_epochs=1",
    "--algorithm=dp_ftrl",
    "--mechanism=banded --bands=2",
    "--mechanism=local --compression=top_k",
]
# For each command, lists of flags. A case takes one from each list.
CHOICES = {
    "fl-train": [
        [*(f"{ROUNDS} {recipe}" for recipe in RECIPES), "--algorithm=auto"],
        *OF_USERS,
    ],
    "fl-audit": [[f"{ROUNDS} --canaries=8 --guesses=2"], *OF_USERS],
    "fl-sweep": [
        [f"{ROUNDS} --validation_clients=5"],
        ["--grid=server_learning_rate=0.1,0.2 --seeds=1", "--charge_tuning --tune_trials=2"],
        HELD_OUT,
    ],
    "train": [
        [STEPS, "--tune_trials=2 --epochs=2", "--method=auto", "--method=prototypes"],
        *OF_EXAMPLES,
    ],
    "sweep": [[f"{STEPS} --grid=learning_rate=0.1,0.2 --seeds=1"], *OF_EXAMPLES],
    "probe": [[STEPS, f"{STEPS} --method=dp_dfa --hidden_units=4"], *OF_EXAMPLES],
    "attack": [[f"{STEPS} --examples_per_class=10 --shadow_models=7"]],
}


@dataclasses.dataclass(frozen=True)
class Case:
    line: str
    victim: int = 0
    has_test_split: bool = False


def draw_case(random):
    command = random.choice(sorted(CHOICES))
    flags = " ".join(random.choice(each) for each in CHOICES[command])
    return Case(f"{command} {flags}", random.randrange(USERS), random.random() < 0.3)


def write_data(path, case, *, is_replaced):
    """Users of three feature vectors each. The victim is the first user, or that user's first."""
    rng = np.random.default_rng(0)
    owners, labels = np.arange(3 * USERS) // 3, np.arange(3 * USERS) % 3
    features = (np.eye(3, 4)[labels] + rng.normal(0, 0.5, (len(labels), 4))).astype("f4")
    arrays = {}
    if case.has_test_split:
        arrays = {"x_test": features[:30] + 1, "y_test": np.take(CLASSES, labels[:30])}
    if is_replaced and case.line.startswith("fl-"):
        is_other = owners != case.victim
        features = np.concatenate([features[is_other], rng.normal(5, 1, (7, 4)).astype("f4")])
        labels, owners = (
            np.append(labels[is_other], [2] * 7),
            np.append(owners[is_other], [case.victim] * 7),
        )
    elif is_replaced:
        labels[3 * case.victim] = 1
        # Its content decides whether it is held out, and the number that train is public.
        features[3 * case.victim] += "test_fraction" not in case.line and "auto" not in case.line
    names = np.array([f"{USER}-{owner}" for owner in owners])
    np.savez(path, x_train=features, y_train=np.take(CLASSES, labels), client_train=names, **arrays)


def files_under(*folders):
    """The bytes of each file, and of each member of an archive."""
    found = {}
    for path in sorted(path for folder in folders for path in (folder, *folder.rglob("*"))):
        if path.is_file():
            found[str(path)] = path.read_bytes()
        if path.suffix == ".safetensors":  # The library writes its header in no fixed order.
            content = found[str(path)]
            end = 8 + int.from_bytes(content[:8], "little")
            header = json.dumps(json.loads(content[8:end]), sort_keys=True)
            found[str(path)] = header.encode() + content[end:]
        if path.is_file() and zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                found |= {f"{path}/{name}": archive.read(name) for name in archive.namelist()}
    return found


def what_leaves(top, line, exports=("model",)):
    """Runs a command, and returns the files of its releases, cards, exports and report."""
    runs, out = top / "runs", top / "out"
    assert launcher.run([*line.split(), f"--output_dir={runs / 'one'}"]) == 0
    assert launcher.run(["report", str(runs), f"--output_dir={out / 'report'}"]) == 0
    models = [
        path.parent
        for path in sorted(runs.rglob("result.json"))
        if (path.parent / "weights.safetensors").exists()
    ]
    for name in exports if models else ():
        assert (
            launcher.run(["export", f"--run_dir={models[0]}", f"--export_path={out / name}"]) == 0
        )
    cards = [folder / "model_card.md" for folder in models]
    return files_under(out, *cards, *(folder / "release" for folder in models))


def assert_absent(files, *secrets):
    assert files
    for secret in secrets:
        assert not [name for name, content in files.items() if secret.encode() in content], secret


def digests_under(runs):
    stored = [json.loads(path.read_text())["resolved"] for path in runs.rglob("config.json")]
    found = {x for each in stored for name, x in each.items() if name.startswith("training_") and x}
    assert found
    return found


@hypothesis.seed(0)
@hypothesis.settings(
    max_examples=int(os.environ.get("FILMFED_LEAK_CASES", 3)),
    derandomize=True,
    database=None,
    deadline=None,
    phases=[hypothesis.Phase.explicit, hypothesis.Phase.generate],
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
@given(st.randoms(use_true_random=True).map(draw_case))
@example(Case(f"fl-train {ROUNDS} --test_fraction=0.3 --validation_clients=5"))
@example(Case(f"train {STEPS} --examples_per_class=8"))
@example(Case(f"attack {CHOICES['attack'][0][0]}"))
def test_replacing_a_record_changes_nothing_that_leaves(case):
    outputs = []
    with (
        tempfile.TemporaryDirectory() as scratch,
        mock.patch.object(Secret, "_bytes", lambda *_: bytes(32)),
    ):
        top = Path(scratch, PLACE)
        for is_replaced in (False, True):
            top.mkdir()
            write_data(data := top / f"{PLACE}.npz", case, is_replaced=is_replaced)
            files = what_leaves(top, f"{case.line} {DROWNED} --data_path={data}")
            # TensorFlow numbers its functions as a process goes on.
            outputs.append({name: x for name, x in files.items() if not name.endswith(".pb")})
            digests = digests_under(top / "runs")
            shutil.rmtree(top)
    first, second = outputs
    assert first.keys() == second.keys()
    assert [name for name in first if first[name] != second[name]] == []
    assert_absent(files, PLACE, USER, *digests)


@pytest.fixture
def photos(tmp_path):
    """Users with two common classes. One of them also has a class of her own."""
    top, rng = tmp_path / PLACE, np.random.default_rng(0)
    owned = [(user, name) for user in range(12) for name in CLASSES[:2]] + [(3, RARE)]
    for user, name in owned:
        folder = top / "photos" / f"{USER}-{user}" / name
        folder.mkdir(parents=True)
        Image.fromarray(rng.integers(256, size=(8, 8, 3), dtype="u1")).save(folder / "scan.png")
    return top


def test_no_byte_names_a_user_a_rare_class_or_a_path(photos, capsys):
    backbone = shutil.copytree(
        Path(__file__).parents[1] / "stored/format_1/extractor", photos / "backbone"
    )
    line = (
        f"fl-train --data_path={photos / 'photos'} --restore_model_path={backbone} --epsilon=8 "
        "--algorithm=auto --feature_block=1"
    )
    assert launcher.run([*line.split(), f"--output_dir={photos / 'runs/one'}"]) == 2
    refusal = capsys.readouterr().err
    assert f"Fewer than 5 training users have the class '{RARE}'" in refusal
    exports = ("model", "model.keras", "model.tflite", "model.onnx")
    files = what_leaves(photos, f"{line} {refusal.split()[-1]}", exports)
    assert "1 of the 25 labels are not in --classes" in capsys.readouterr().err
    assert sum(b"dog" in content for content in files.values()) > len(exports)
    assert_absent(files, PLACE, USER, RARE, *digests_under(photos / "runs"))
