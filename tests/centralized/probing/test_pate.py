import dataclasses
import math

import numpy as np
import pytest
from scipy import stats

from filmfed.centralized import ProbeConfig, probe
from filmfed.centralized.probing.teachers import FullBatchTrainer, assigned
from filmfed.centralized.probing.voting import NO_ANSWER, ConfidentGnMax
from filmfed.devices.feeds.inputs import VectorInputs
from filmfed.errors import InputError
from filmfed.imagesets.dataset import ArrayImages, Split
from filmfed.imagesets.vectors import ArrayVectors
from filmfed.privacy.secret import Secret
from filmfed.runs.checkpoints import load_arrays


def aggregator(**changes):
    settings = {"queries": 20_000, "answers": 20_000, "threshold": 0}
    return ConfidentGnMax(**settings | {"check_noise": 30, "vote_noise": 10} | changes)


def pate(folder, public_path, **changes):
    settings = {"epsilon": 8, "num_teachers": 60, "teacher_steps": 5, "accountant": "rdp"}
    return ProbeConfig(
        method="pate", output_dir=folder, public_data_path=public_path, **settings | changes
    )


@pytest.mark.parametrize(("accountant", "epsilon"), [("rdp", 5.488), ("pld", 5.086)])
def test_epsilon_is_the_reference_figure(learner, blobs, public_path, accountant, epsilon):
    method = learner(
        *blobs(30, 0),
        method="pate",
        public_data_path=public_path,
        max_queries=1000,
        max_answers=1000,
        noise_multiplier=(1000 / 150**2 + 2000 / 40**2) ** -0.5,
        accountant=accountant,
        delta=1e-5,
    )
    assert (method.aggregator.check_noise, method.aggregator.vote_noise) == pytest.approx((150, 40))
    assert method.guarantee([1]).epsilon == pytest.approx(epsilon, abs=2e-3)


@pytest.mark.parametrize("more", [{}, {"vote_threshold": 0}, {"private_normalization": True}])
def test_the_noise_that_runs_is_the_noise_that_is_priced(learner, blobs, public_path, more):
    method = learner(*blobs(30, 0), method="pate", public_data_path=public_path, epsilon=2, **more)
    statistics = method.job.normalizer.full_batch_noise
    assert (*statistics, *method.aggregator.multipliers()) == pytest.approx(
        method.plan.full_batch_noise
    )
    assert 1.98 < method.guarantee([1]).epsilon <= 2


def test_votes_get_noise_of_the_stated_size():
    labels = aggregator().labels(np.tile([10, 0], (20_000, 1)), Secret(0))
    assert labels.mean() == pytest.approx(stats.norm.cdf(-1 / math.sqrt(2)), abs=0.01)


def test_checks_get_noise_of_the_stated_size():
    labels = aggregator(threshold=40).labels(np.tile([10, 0], (20_000, 1)), Secret(0))
    assert np.mean(labels != NO_ANSWER) == pytest.approx(stats.norm.cdf(-1), abs=0.01)


@pytest.mark.parametrize("cap", [{"answers": 7}, {"queries": 7}])
def test_nothing_is_answered_past_a_cap(cap):
    labels = aggregator(threshold=1, **cap).labels(np.tile([0, 900], (50, 1)), Secret(0))
    assert labels.tolist() == [1] * 7 + [NO_ANSWER] * 43


@pytest.mark.parametrize("shape", [(40, 6), (40, 4, 4, 3)])
def test_an_example_keeps_its_teacher_wherever_it_lies(shape):
    values = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)

    def classes(values):
        source = ArrayVectors(values) if values.ndim == 2 else ArrayImages(values)
        members = assigned(Split.whole(source, np.zeros(len(values))), 5)
        assert sorted(np.concatenate(members)) == list(range(len(values)))
        return [{values[position].tobytes() for position in own} for own in members]

    assert all(classes(values))
    assert classes(values[:0:-1]) == [own - {values[0].tobytes()} for own in classes(values)]


def test_one_example_changes_at_most_one_vote_a_query(learner, blobs):
    vectors, labels = blobs(60, 0)
    vectors[:3] *= np.array([-50, 1e30, np.nan], np.float32)[:, None]
    job = learner(vectors, labels, epsilon=1, normalization="none").job
    trainer = FullBatchTrainer(
        classifier=job.classifier, steps=5, learning_rate=0.1, seed=0, placement=job.task.placement
    )
    noise = ArrayVectors(np.random.default_rng(0).normal(size=(200, vectors.shape[1])))
    queries = VectorInputs(Split.whole(noise, np.zeros(200)), noise)

    def votes(*extra):
        private = job.train.subset(np.array([*extra, *range(3, 60)]))
        return trainer.votes(job.task.features(private), queries, teachers=8)

    without = votes()
    for extra in range(3):
        change = votes(extra) - without
        assert np.linalg.norm(change, axis=1).max() == pytest.approx(math.sqrt(2))


def test_released_answers_are_kept_and_a_second_draw_is_charged(dataset, public_path, tmp_path):
    config, checkpoint = pate(tmp_path, public_path), "checkpoints/step-00000001.safetensors"
    first = probe(config, dataset)
    student = load_arrays(tmp_path / "weights.safetensors")[0]
    assert first["test"]["accuracy"] > 0.9
    assert 0 < first["pate"]["answered"] <= 100
    assert set(load_arrays(tmp_path / checkpoint)[0]) == {"answers", *student}

    for name in ("result.json", "weights.safetensors"):
        (tmp_path / name).unlink()
    assert probe(config, dataset)["privacy"] == first["privacy"]
    np.testing.assert_equal(load_arrays(tmp_path / "weights.safetensors")[0], student)

    for name in ("result.json", checkpoint):
        (tmp_path / name).unlink()
    config = dataclasses.replace(config, epsilon=13)
    assert probe(config, dataset)["privacy"]["epsilon"] > 1.3 * first["privacy"]["epsilon"]


def test_teachers_that_never_agree_leave_a_blank_student(dataset, public_path, tmp_path):
    config = pate(tmp_path, public_path, epsilon=math.inf, num_teachers=200, vote_threshold=1)
    result = probe(config, dataset)
    assert (result["pate"]["answered"], result["privacy"]) == (0, None)
    assert result["test"]["loss"] == pytest.approx(math.log(3))


def test_a_public_set_that_is_private_or_of_another_kind_is_refused(dataset, blobs, tmp_path):
    np.save(tmp_path / "same.npy", blobs(900, 0)[0][::-1])
    for place, complaint in [(tmp_path / "same.npy", "voids"), ("digits", "holds images")]:
        with pytest.raises(InputError, match=complaint):
            probe(pate(tmp_path / "run", place), dataset)
    assert not (tmp_path / "run").exists()
