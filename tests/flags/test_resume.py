"""`resume`, and the same command again, find a run by what it computes."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from filmfed import centralized, imagesets
from filmfed.flags import launcher
from filmfed.runs.checkpoints import load_arrays
from tests.fl.small import vector_arrays
from tests.runs.test_model_card import arguments_of
from tests.stored.release_runs import dying_after_a_checkpoint

DATA = "--data_path=data.npz --adaptation=head --accountant=rdp"
ROUNDS = f"fl-train {DATA} --epsilon=2 --clients_per_round=5 --total_rounds=4"
STEPS = f"train {DATA} --epsilon=2 --epochs=4"
OFTEN = "--seconds_per_checkpoint=0"


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("data.npz", **vector_arrays([3] * 20))


def run(line):
    return launcher.run(line.split())


def read(folder, name="result.json"):
    return json.loads(Path(folder, name).read_text("utf-8"))


def head_of(folder):
    return load_arrays(Path(folder, "weights.safetensors"))[0]["head.weight"]


@pytest.mark.parametrize("line", [ROUNDS, STEPS])
def test_an_interrupted_run_goes_on_from_anywhere_without_flags(line, tmp_path, monkeypatch):
    with dying_after_a_checkpoint():
        assert run(f"{line} {OFTEN} --output_dir=runs/a") == 130
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    assert run("resume ../runs/a") == 0
    privacy = read("../runs/a")["privacy"]
    assert privacy["steps"] == 4 and privacy["epsilon"] == pytest.approx(2, rel=1e-3)
    assert Path.cwd() == tmp_path / "elsewhere" and not list(Path.cwd().iterdir())


def test_a_seeded_run_repeats_if_its_seed_is_given_and_ends_safely_if_not(capsys):
    assert run(f"{STEPS} --noise_seed=1 --output_dir=whole") == 0
    with dying_after_a_checkpoint():
        assert run(f"{STEPS} {OFTEN} --noise_seed=1 --output_dir=given") == 130
    shutil.copytree("given", "lost")
    assert run("resume given --noise_seed=1") == 0
    assert "is not stored" not in capsys.readouterr().err
    assert run("resume lost") == 0
    assert "--noise_seed, which is not stored" in capsys.readouterr().err
    np.testing.assert_array_equal(head_of("given"), head_of("whole"))
    assert not np.array_equal(head_of("lost"), head_of("whole"))
    assert read("lost")["privacy"]["noise_seeded"]


def test_further_flags_extend_a_run_or_say_where_its_data_has_gone(capsys):
    assert run(f"{STEPS} --output_dir=a") == 0
    Path("data.npz").rename("moved.npz")
    assert run("resume a") == run("resume a --data_path=moved.npz --learning_rate=1") == 2
    assert "--learning_rate was 0.003 and is now 1.0" in capsys.readouterr().err
    assert run("resume a --data_path=moved.npz --epochs=5 --epsilon=3") == run("resume a") == 0
    assert read("a")["steps"] == 5


def test_an_extended_sweep_resumes_at_its_new_length():
    line = STEPS.replace("train", "sweep")
    assert run(f"{line} --grid=learning_rate=0.1 --seeds=1 --output_dir=a") == 0
    assert run("resume a --epochs=5") == 1
    assert run("resume a") == run("resume a --epochs=5 --epsilon=3") == run("resume a") == 0
    assert read("a")["runs"][0]["privacy"]["steps"] == 5


def test_what_cannot_be_resumed_is_said(capsys):
    config = centralized.TrainConfig(adaptation="head", epsilon=np.inf, epochs=1, output_dir="a")
    centralized.train(config, imagesets.from_arrays(vector_arrays()))
    for line, message in (
        ("resume a", "Run the same program again"),
        ("resume .", "not a run folder"),
        ("resume --epochs=2", "Name the run's folder"),
    ):
        assert run(line) == 2
        assert message in capsys.readouterr().err


def test_idle_flags_get_one_notice_and_find_the_same_folder(capsys):
    assert run(ROUNDS) == 0
    assert "no use" not in capsys.readouterr().err
    assert run(f"{ROUNDS} --server_momentum=0.5 --lora_rank=2 --model_type=vitb16") == 0
    notices = [line for line in capsys.readouterr().err.splitlines() if "makes no use" in line]
    assert notices == [
        "Warning: With its other settings, this command makes no use of --model_type, --lora_rank, "
        "--server_momentum."
    ]
    (folder,) = Path("runs").glob("fl-train-*")
    assert read(folder)["account"]["runs"] == 1


def test_a_sweep_names_an_idle_flag_once(capsys):
    line = STEPS.replace("train", "sweep")
    assert run(f"{line} --grid=optimizer=adam,sgd --seeds=1 --momentum=0.5 --canaries=200") == 0
    (notice,) = (line for line in capsys.readouterr().err.splitlines() if "makes no use" in line)
    assert notice.endswith("no use of --canaries.")


@pytest.mark.parametrize(
    ("line", "shortest"),
    [
        (
            f"{ROUNDS} --server_momentum=0.5 --algorithm=fedadam --client_learning_rate=0.2 "
            "--rounds_per_eval=1",
            "fl-train --adaptation=head --epsilon=2.0 --accountant=rdp --total_rounds=4 "
            "--clients_per_round=5 --client_learning_rate=0.2",
        ),
        (
            "fl-train --data_path=data.npz --algorithm=auto --epsilon=2",
            "fl-train --epsilon=2.0 --algorithm=auto",
        ),
        (
            f"{STEPS} --tune_trials=2 --charge_tuning",
            "train --adaptation=head --epsilon=2.0 --epochs=4 --tune_trials=2",
        ),
        (
            f"probe {DATA} --epsilon=2 --epochs=2 --head=linear",
            "probe --epsilon=2.0 --accountant=rdp --epochs=2",
        ),
    ],
)
def test_the_cards_command_is_the_shortest_and_gives_the_same_model(line, shortest, tmp_path):
    assert run(f"{line} --noise_seed=1 --output_dir=first") == 0
    words = arguments_of(Path("first/release/model_card.md").read_text("utf-8"), tmp_path)
    assert sorted(words) == sorted(shortest.split())
    assert (
        launcher.run([*words, "--data_path=data.npz", "--noise_seed=1", "--output_dir=again"]) == 0
    )
    np.testing.assert_array_equal(head_of("again"), head_of("first"))
