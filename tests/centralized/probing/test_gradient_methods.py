import math

import numpy as np
import pytest

from filmfed.backend import tf
from filmfed.centralized.probing.feedback import feedback_matrix
from filmfed.centralized.probing.langevin import LangevinStep
from filmfed.models.gradients import Batch
from filmfed.training.means import PlainMean

METHODS = [
    {"method": "dp_sgd"},
    {"method": "dp_sgd", "head": "mlp"},
    {"method": "dp_sgld", "learning_rate": 0.5},
    {"method": "dp_dfa"},
]


def flat(tensors):
    return np.concatenate([np.ravel(tensors[name]) for name in sorted(tensors)])


def random_weights(method, deviation=0.3):
    rng = np.random.default_rng(0)
    return {
        name: tf.constant(rng.normal(0, deviation, (1, *value.shape)), tf.float32)
        for name, value in method.classifier.initial_weights().items()
    }


def own_gradients(method, weights, vectors, labels):
    batch = Batch.of(vectors, labels, np.array([len(labels)]))
    return method.gradients()(method.classifier, weights, Batch(*map(tf.constant, batch)))


@pytest.mark.parametrize("settings", METHODS)
def test_one_example_moves_the_noiseless_sum_by_at_most_the_clip(learner, blobs, settings):
    vectors, labels = blobs(12, 0)
    vectors[-4:] *= np.array([1, 1e3, 1e30, np.nan], np.float32)[:, None]
    method = learner(vectors, labels, noise_multiplier=1, normalization="none", **settings)
    sums = method.sums(method.job.task.inputs(method.job.train), many_models=False)
    weights, others = random_weights(method), np.arange(8)
    without = flat(sums(weights, [others], 0).totals)
    moves = [
        np.linalg.norm(flat(sums(weights, [np.append(others, extra)], 0).totals) - without)
        for extra in range(8, 12)
    ]
    assert np.all(np.array(moves) <= method.clip() * (1 + 1e-4))
    assert max(moves) > 0.5 * method.clip()


@pytest.mark.parametrize("settings", [METHODS[0], METHODS[1], METHODS[3]])
def test_every_layer_gets_noise_of_the_stated_size(learner, settings):
    vectors, labels = np.zeros((10, 600), np.float32), np.arange(10) % 3
    noise = {"noise_multiplier": 1e3, "l2_norm_clip": 0.2, "learning_rate": 1, "hidden_units": 600}
    model = learner(vectors, labels, epochs=1, **noise, **settings).fit()
    start = model.classifier.initial_weights()
    for name in (name for name in start if name.endswith("weight")):
        assert np.std(model.weights[name] - start[name]) == pytest.approx(20, rel=0.05)


@pytest.mark.parametrize("given", [{"learning_rate": 0.04}, {"l2_norm_clip": 0.3}])
def test_langevin_noise_is_the_root_of_its_step_and_agrees_with_the_plan(learner, given):
    vectors, labels = np.zeros((100, 2000), np.float32), np.arange(100) % 3
    method = learner(vectors, labels, method="dp_sgld", epsilon=2, batch_size=20, **given)
    method.step(0)
    stated = method.findings()["langevin"]
    step_size, clip = stated["step_size"], stated["l2_norm_clip"]
    assert step_size == pytest.approx(given.get("learning_rate", step_size))
    assert clip == given.get("l2_norm_clip", clip)
    assert method.plan.noise_multiplier == pytest.approx(20 / (100 * clip * math.sqrt(step_size)))
    assert np.std(method.weights()["head.weight"]) == pytest.approx(math.sqrt(step_size), rel=0.03)


def test_langevin_pulls_towards_the_prior_and_averages_after_burn_in():
    rule = LangevinStep(step_size=0.5, population=4, prior_deviation=2, burn_in=1)
    weight, slots, iterates = tf.constant(8.0), {"average": tf.constant(0.0)}, []
    for step in (1.0, 2.0, 3.0):
        weight, slots = rule.apply(weight, slots, tf.constant(0.5), tf.constant(step))
        iterates.append(float(weight))
    assert iterates == [6, 4.25, 2.71875]
    assert float(rule.estimate(weight, slots)) == (4.25 + 2.71875) / 2


@pytest.mark.parametrize("shape", [(3, 50), (50, 3)])
def test_the_feedback_matrix_has_the_stated_spectral_norm(shape):
    assert np.linalg.norm(feedback_matrix(*shape, 0.7, seed=0), 2) == pytest.approx(0.7)


@pytest.mark.parametrize("output", ["softmax", "sigmoid"])
def test_feedback_alone_meets_its_bound_and_can_reach_it(learner, blobs, output):
    vectors, labels = blobs(60, 0)
    settings = {"activation_clip": 0.01, "feedback_norm": 2, "feedback_output": output}
    method = learner(vectors, labels, method="dp_dfa", noise_multiplier=1, **settings)
    for deviation, least in [(1e-4, 0.99), (3, 0.3)]:
        found = own_gradients(method, random_weights(method, deviation), vectors, labels)
        norms = np.linalg.norm([norm[0] for norm in found.example_norms().values()], axis=0)
        assert least < norms.max() / method.clip() < 1 + 1e-5


def test_feedback_follows_its_formula(learner, blobs):
    (x,), (label,) = vectors, labels = blobs(1, 0)
    method = learner(vectors, labels, method="dp_dfa", noise_multiplier=1, normalization="none")
    weights, feedback = random_weights(method), method.gradients()
    w = {name: value.numpy()[0] for name, value in weights.items()}

    def clipped(vector, bound):
        return vector * min(1, bound / np.linalg.norm(vector))

    h = np.tanh(x @ w["hidden.weight"] + w["hidden.bias"])
    odds = np.exp(h @ w["head.weight"] + w["head.bias"])
    e = clipped(odds / odds.sum() - np.eye(3)[label], 0.1 / math.sqrt(26 * 2))
    d = e @ feedback.matrix * (1 - h**2)
    expected = {
        "hidden.weight": np.outer(clipped(x, 5), d),
        "hidden.bias": d,
        "head.weight": np.outer(clipped(h, 5), e),
        "head.bias": e,
    }
    actual = PlainMean(1).summed(own_gradients(method, weights, vectors, labels))
    np.testing.assert_allclose(flat(actual), flat(expected), atol=1e-7)
