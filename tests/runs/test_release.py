"""What a run keeps to its owner, what it releases, and that --epsilon is a cap."""

import dataclasses
import json
import os
import shutil
from pathlib import Path
from unittest import mock

import dp_accounting as dp
import numpy as np
import pytest

from filmfed import InputError, centralized, fl, imagesets, models
from filmfed.flags import launcher
from filmfed.privacy.accounting import ORDERS, epsilon_of
from filmfed.privacy.composition import Cost
from filmfed.privacy.events import restored_event, stored_event
from filmfed.privacy.mechanisms.gaussian import sampled_gaussians
from filmfed.privacy.secret import Secret
from filmfed.privacy.settings import PrivacySettings
from filmfed.runs import disclosure
from filmfed.runs.checkpoints import load_arrays
from filmfed.runs.noised_scores import RecordScores, noised_mean
from filmfed.runs.release import Release
from filmfed.settings import value_type
from tests.fl.small import vector_arrays

ROUNDS = "fl-train --adaptation=head --clients_per_round=10 --total_rounds=5 --epsilon=2"
STEPS = "train --adaptation=head --epochs=2 --accountant=rdp --epsilon=2"
RUN = Path("runs/a")


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arrays = vector_arrays([3] * 50)
    np.savez("data.npz", **{name: x for name, x in arrays.items() if name.endswith("train")})


def run(line, folder=RUN):
    return launcher.run([*line.split(), "--data_path=data.npz", f"--output_dir={folder}"])


def read(name, folder=RUN):
    return json.loads(Path(folder, name).read_text("utf-8"))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_run_ends_with_four_lines_and_only_its_release_can_be_read_by_others(capsys):
    assert run(f"{ROUNDS} --test_fraction=0.2 --client_rule=scaffold --tensorboard") == 0
    score, privacy, account, release = capsys.readouterr().out.splitlines()
    users = read("config.json")["resolved"]["population"]
    assert score == f"Score: test accuracy {read('result.json')['test']['accuracy']:.1%}."
    assert f"ε = 2 at δ = 1e-05, for each of the {users} users" in privacy
    assert account == "Account: There is one run on this data, with a total of ε = 2 at δ = 1e-05."
    assert release.startswith("Release: runs/a/release is safe to publish.")

    released = sorted(path.name for path in (RUN / "release").iterdir())
    assert released == ["model_card.md", "privacy.json", "weights.safetensors"]
    closed = [RUN, *RUN.iterdir(), *RUN.glob("checkpoints/*"), *Path("runs").glob(".*")]
    assert [path.name for path in closed if path.stat().st_mode & 0o077] == ["release"]
    assert not list(RUN.rglob("*.sqlite"))
    stated = read("release/privacy.json")
    assert stated["adjacency"] == "zero-out"
    assert set(stated["scores"]["test"]) == {"accuracy", "standard_error"}
    assert epsilon_of(restored_event(stated["event"]), 1e-5) == stated["epsilon"]

    shutil.copytree(RUN / "release", "published")
    of_run, of_release = (
        models.predict(models.PredictConfig(run_dir=folder, data_path="data.npz"))
        for folder in (RUN, "published")
    )
    np.testing.assert_array_equal(of_run.probabilities, of_release.probabilities)


def test_a_folder_that_holds_other_things_keeps_its_rights():
    Path("shared").mkdir(0o755)
    Path("shared/notes.txt").touch()
    assert run(STEPS, "shared") == run(STEPS, "shared") == 0
    assert Path("shared").stat().st_mode & 0o777 == 0o755
    assert Path("shared/result.json").stat().st_mode & 0o777 == 0o600


def test_every_flag_that_takes_free_text_is_a_place_or_is_known_to_be_public():
    public = "dataset_name model_type classes binary_label grid tune_grid prompt"
    columns = "image_column label_column client_column split_column"
    columns += " label_columns label_separator split_names layout encoding"
    for kind in (fl.FederatedSweepConfig, centralized.SweepConfig, centralized.ProbeConfig):
        fields = [field for field in dataclasses.fields(kind) if value_type(field) in (str, tuple)]
        free = {field.name for field in fields if not field.metadata["choices"]}
        assert free <= {*disclosure.PLACES, *public.split(), *columns.split()}


@pytest.mark.parametrize(
    ("records", "delta"), [(1, 1e-5), (50, 1e-5), (10**4, 1e-5), (10**4 + 1, 1e-6), (10**6, 1e-7)]
)
def test_the_default_delta(records, delta):
    assert PrivacySettings().delta_for(records) == delta
    assert PrivacySettings(paper_delta=True).delta_for(500) == pytest.approx(0.001074, rel=1e-3)


def test_an_epsilon_of_zero_is_refused(capsys):
    assert run("fl-train --epsilon=0") == run("train --epsilon=0") == 2
    assert capsys.readouterr().err.count("give --epsilon=inf") == 2


def test_extending_takes_a_larger_epsilon_and_keeps_the_earlier_model(capsys):
    line = f"{ROUNDS} --test_fraction=0.2 --client_rule=scaffold"
    assert run(line) == 0
    before, first = contents(RUN), read("release/privacy.json")
    assert run(f"{line} --total_rounds=20") == run(f"{line} --epsilon=8") == 2
    too_far, no_need = [x for x in capsys.readouterr().err.splitlines() if x.startswith("Error")]
    assert "past --epsilon=2" in too_far and "--epsilon was 2.0 and is now 8.0" in no_need
    assert contents(RUN) == before

    (needed,) = (
        word for word in too_far.split() if word.startswith("--epsilon=") and word[-1] != ","
    )
    assert run(f"{line} --total_rounds=20 {needed}") == 0
    now = read("release/privacy.json")
    assert now["noise_multiplier"] == first["noise_multiplier"]
    assert now["epsilon"] == pytest.approx(float(needed.partition("=")[2]), rel=1e-3)
    assert now["account"]["runs"] == 1
    assert read("earlier/5-rounds/privacy.json") == first
    kept = load_arrays(RUN / "earlier/5-rounds/weights.safetensors")[0]
    assert kept["head.weight"].tobytes() in before[RUN / "weights.safetensors"]
    # The held-out users were scored twice, and both scores together cost no more than the run.
    covered = Cost(now["epsilon"], now["delta"], now["event"]).covered_precision()
    assert read("noised_scores.json")["precision"] == covered


def test_a_finished_run_is_scored_from_its_weights_and_never_drawn_again():
    line = f"{ROUNDS} --test_fraction=0.2"
    assert run(line) == 0
    weights, first = (RUN / "weights.safetensors").read_bytes(), read("result.json")
    shutil.rmtree(RUN / "checkpoints")
    shutil.rmtree(RUN / "release")
    assert run(f"{line} --personalize_epochs=1") == 0
    again = read("result.json")
    assert (
        "personalized" in again["test"] and again["test"]["accuracy"] == first["test"]["accuracy"]
    )
    assert [again[x] for x in ("privacy", "noised_scores")] == [
        first[x] for x in ("privacy", "noised_scores")
    ]
    assert (RUN / "release/weights.safetensors").read_bytes().count(weights[-60:]) == 1
    (RUN / "weights.safetensors").unlink()
    assert run(line) == 2


def test_a_run_killed_just_after_its_result_gets_its_card_and_release_when_resumed(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Release, "read", mock.Mock(side_effect=KeyboardInterrupt))
        assert (
            run("train --method=prototypes --adaptation=head --epsilon=2 --accountant=rdp") == 130
        )
    privacy = read("result.json")["privacy"]
    assert not (RUN / "model_card.md").exists()
    assert launcher.run(["resume", str(RUN)]) == 0
    assert (RUN / "model_card.md").read_bytes() == (RUN / "release/model_card.md").read_bytes()
    assert read("result.json")["privacy"] == privacy


@pytest.mark.parametrize("line", ["fl-train --algorithm=auto", "train --method=auto"])
def test_a_closed_form_head_is_not_drawn_twice(line):
    assert run(f"{line} --epsilon=2") == 0
    for path in (*RUN.glob("*.safetensors"), *RUN.glob("checkpoints/*"), RUN / "metrics.csv"):
        path.unlink()
    assert run(f"{line} --epsilon=2") == 2
    assert not (RUN / "weights.safetensors").exists()


def test_a_noised_score_has_its_stated_error_and_hides_one_record():
    values = np.r_[np.ones(80), np.zeros(20), np.full(5, np.nan)]
    draws = [noised_mean(RecordScores("f1", values), 3.0, Secret(seed)) for seed in range(500)]
    means, errors = np.array([[each["f1"], each["standard_error"]] for each in draws]).T
    assert means.mean() == pytest.approx(0.8, abs=0.005)
    assert means.std() == pytest.approx(errors.mean(), rel=0.1)
    assert len(set(errors)) > 20, "A fixed error would give away the number of records."


@pytest.mark.parametrize("step", [(1.0, 2.0, 1), (0.3, 1.0, 45), (0.005, 0.97, 5000)])
def test_the_noise_of_a_score_costs_no_more_than_its_run(step):
    event = sampled_gaussians(*step)
    cost = Cost(epsilon_of(event, 1e-5), 1e-5, stored_event(event))
    score = dp.GaussianDpEvent(cost.covered_precision() ** -0.5)
    assert 0.2 * cost.epsilon < epsilon_of(score, 1e-5) <= cost.epsilon * 1.0001
    divergences = dp.rdp.RdpAccountant(ORDERS).compose(score).rdp
    assert np.all(divergences <= np.multiply(cost.divergences, 1.0001))


@pytest.mark.parametrize("flag", ["examples_per_class=10", "num_examples=30"])
def test_a_draw_from_private_data_spends_the_budget_on_all_the_records(flag, capsys):
    line = f"{STEPS} --{flag} --batch_size=15 --accountant=pld"
    assert run(line) == run(f"{line} --benchmark", "runs/b") == 0
    own, public = read("release/privacy.json"), read("release/privacy.json", "runs/b")
    assert own["epsilon"] == own["file_epsilon"] == pytest.approx(2, rel=1e-3)
    assert public["epsilon"] == public["drawn_epsilon"] == pytest.approx(2, rel=1e-3)
    assert own["drawn_epsilon"] < 1 and public["file_epsilon"] > 4
    assert capsys.readouterr().out.count("For all the examples in the data") == 2
    # The other examples are scored, and one record can change both.
    (score_noise,) = own["one_off_noise_multipliers"]
    assert read("noised_scores.json")["precision"] == score_noise**-2
    replaced = dp.pld.PLDAccountant(dp.NeighboringRelation.REPLACE_ONE)
    replaced.compose(sampled_gaussians(0.5, own["noise_multiplier"], 4))
    assert 1.5 < replaced.compose(dp.GaussianDpEvent(score_noise)).get_epsilon(1e-5) <= 2


def test_tuning_is_charged_unless_the_papers_protocol_is_asked_for(capsys):
    line = f"{STEPS} --tune_trials=2"
    assert run(line) == 0
    assert read("release/privacy.json")["tuning_charged"]
    times = {path.stat().st_mtime for path in (*RUN.iterdir(), *RUN.glob("checkpoints/*"))}
    assert len(times) == 1 and len(os.listdir(RUN / "checkpoints")) == 1
    assert run(f"{line} --uncharged_tuning", "runs/b") == 0
    assert "there is none, since its settings were tuned outside ε" in capsys.readouterr().out
    assert not Path("runs/b/release").exists()
    assert launcher.command("train").parse(["--preset=few_shot"])[0].uncharged_tuning


def test_private_users_never_choose_a_winner_without_noise():
    with pytest.raises(InputError, match="choose the winner without noise"):
        fl.FederatedSweepConfig(
            epsilon=2,
            charge_tuning=True,
            tune_trials=2,
            public_validation=True,
            validation_clients=9,
        )
    seen = []
    config = fl.FederatedConfig(
        data_path="data.npz", adaptation="head", epsilon=2, total_rounds=1, validation_clients=5
    )
    result = fl.train(config, callback=lambda progress: seen.extend(progress.history[-1]))
    assert "validation_accuracy" in result.history and set(seen) == {"round", "clip", "epsilon"}


def noise_of(folder, arrays, **settings):
    """The head after one step from zero, at a clip under which the gradients vanish."""
    config = centralized.TrainConfig(
        **{"noise_multiplier": 1e9, "l2_norm_clip": 1e-9, "optimizer": "sgd", "epochs": 1}
        | settings,
        adaptation="head",
        noise_seed=7,
        output_dir=folder,
    )
    centralized.train(config, imagesets.from_arrays(arrays))
    return load_arrays(Path(folder, "weights.safetensors"))[0]["head.weight"].ravel()


def test_one_seed_gives_the_same_noise_only_to_the_same_release():
    arrays = vector_arrays([3] * 10, width=100)
    first = noise_of("a", arrays)
    np.testing.assert_array_equal(noise_of("b", arrays), first)
    others = [
        noise_of("c", arrays, noise_multiplier=2e9),
        noise_of("d", arrays, l2_norm_clip=2e-9),
        noise_of("e", arrays | {"x_train": arrays["x_train"] + 1}),
    ]
    shutil.rmtree("a/checkpoints")
    Path("a/weights.safetensors").unlink()
    for other in [*others, noise_of("a", arrays)]:
        assert abs(np.corrcoef(first, other)[0, 1]) < 0.2


def test_a_learning_process_stops_at_its_budget():
    import tensorflow as tf

    config = fl.FederatedConfig(
        model_type="pixels", image_size=8, adaptation="head", epsilon=8, total_rounds=3
    )
    process = fl.build_learning_process(config, num_classes=2, population=100)
    client = tf.data.Dataset.from_tensors((np.zeros((1, 8, 8, 3), "u1"), np.zeros(1, "i4")))
    state = process.initialize()
    for _ in range(3):
        state, _ = process.next(state, [client])
    with pytest.raises(InputError, match="planned for 3 rounds, and is spent"):
        process.next(state, [client])
