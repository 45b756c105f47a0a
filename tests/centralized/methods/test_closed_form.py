import numpy as np
import pytest

from filmfed import InputError
from filmfed.backend import tf
from filmfed.centralized import normalizers, train
from filmfed.centralized.methods import closed_form, prototypes
from filmfed.centralized.methods.prototypes import Prototypes
from filmfed.privacy import BudgetConfig, compute_budget
from filmfed.privacy.secret import Secret
from filmfed.training.private_sums import example_records, private_sum
from tests.centralized.small import TINY_MODEL, blobs, config_of, job_of, pictures

RECORDS = {"vector": lambda x, _: [x], "outer product": lambda x, _: [x, x]}


@pytest.mark.parametrize("record", RECORDS.values(), ids=RECORDS)
def test_one_example_moves_a_sum_by_the_clip_and_its_noise_has_the_stated_size(record):
    job = job_of(blobs(width=60 if record is RECORDS["outer product"] else 3600), epsilon=1)

    def total(count, noise):
        inputs = job.task.features(job.train.subset(np.arange(count)))
        return private_sum(example_records(inputs, record), noise, Secret(0), clip=0.5)

    exact = total(60, 0.0)
    assert np.linalg.norm(exact - total(59, 0.0)) == pytest.approx(0.5, rel=1e-3)
    assert np.std(total(60, 3.0) - exact) == pytest.approx(1.5, rel=0.05)


@pytest.mark.parametrize(
    "settings, sums",
    [
        ({"method": "prototypes", "centring_share": 0.1}, 2),
        ({"method": "closed_form", "refinement_steps": 0}, 3),
        ({"method": "closed_form", "refinement_steps": 2}, 6),
    ],
)
def test_the_sums_that_ran_are_those_that_are_charged(tmp_path, monkeypatch, settings, sums):
    used, keys = [], set()

    def recording(records, noise_multiplier, secret, **clip):
        used.append(noise_multiplier)
        keys.add(secret.noise_seed())
        return private_sum(records, noise_multiplier, secret, **clip)

    for module in (closed_form, normalizers, prototypes):
        monkeypatch.setattr(module, "private_sum", recording)
    config = config_of(tmp_path, epsilon=2, **settings)
    result = train(config, blobs(600, shift=10))
    together = float(np.sum(np.array(used) ** -2) ** -0.5)
    budget = BudgetConfig(noise_multiplier=together, delta=1e-5, accountant="rdp")
    assert len(used) == len(keys) == sums
    assert 1.98 < result["privacy"]["epsilon"] <= 2
    assert compute_budget(budget).epsilon == pytest.approx(result["privacy"]["epsilon"])
    assert result["test"]["accuracy"] > 0.9


def test_without_privacy_prototypes_are_the_directions_of_the_class_sums():
    job = job_of(blobs(), epsilon=np.inf)
    x, y = job.train.source.read(job.train.rows), np.eye(3)[job.train.labels]
    x = x / np.linalg.norm(x, axis=1, keepdims=True)
    sums = x.T @ y
    np.testing.assert_allclose(
        Prototypes(job).fit().weights["head.weight"],
        sums / np.linalg.norm(sums, axis=0),
        atol=1e-5,
    )


def test_centred_class_sums_get_less_noise_for_the_same_sensitivity():
    data = blobs(width=3000)
    learner = Prototypes(job_of(data, epsilon=1, examples_per_class=20))
    plain, centred = Prototypes(job_of(data, epsilon=1)).class_sums(0.0), learner.class_sums(0.0)
    np.testing.assert_allclose(centred, plain - plain.mean(1, keepdims=True), atol=1e-5)
    noise = learner.class_sums(2.0) - centred
    assert noise.std() == pytest.approx(2 * np.sqrt(2 / 3), rel=0.03)


def test_centring_subtracts_the_mean_of_the_unit_features():
    job = job_of(blobs(shift=10), epsilon=np.inf, centring_share=0.1)
    features = job.train.source.read(job.train.rows)
    centred = Prototypes(job).fit().classifier.normalization(tf.constant(features))
    np.testing.assert_allclose(np.mean(centred, 0), 0, atol=1e-6)


def test_a_trainable_backbone_is_refused():
    with pytest.raises(InputError, match="--adaptation=head"):
        Prototypes(job_of(pictures(), **TINY_MODEL, adaptation="film", epsilon=1))
