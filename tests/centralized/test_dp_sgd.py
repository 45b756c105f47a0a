import numpy as np
import pytest

from filmfed.backend import tf
from filmfed.centralized import tf_privacy
from filmfed.models.gradients import Gradients
from filmfed.privacy.secret import Secret
from filmfed.training.means import PrivateMean
from tests.centralized.small import TINY_MODEL, blobs, descent_of, flat, pictures


def test_a_full_batch_without_noise_equals_tf_privacys_adam():
    data = blobs(12)
    x, y = data.train.source.read(data.train.rows), data.train.labels
    ours = descent_of(data, noise_multiplier=0, l2_norm_clip=6, learning_rate=0.1).fit().weights

    kernel, bias = tf.Variable(tf.zeros([8, 3])), tf.Variable(tf.zeros([3]))
    stock = tf_privacy.DPKerasAdamOptimizer(
        l2_norm_clip=6.0, noise_multiplier=0.0, learning_rate=0.1
    )
    for _ in range(3):
        with tf.GradientTape() as tape:
            loss = tf.nn.sparse_softmax_cross_entropy_with_logits(y, tf.matmul(x, kernel) + bias)
        stock.minimize(loss, [kernel, bias], tape=tape)

    np.testing.assert_allclose(ours["head.weight"], kernel, atol=1e-5)
    np.testing.assert_allclose(ours["head.bias"], bias, atol=1e-5)


def test_no_noise_and_a_huge_clip_equal_training_without_privacy():
    shared = {"batch_size": 20, "optimizer": "sgd"}
    clipped = descent_of(blobs(), noise_multiplier=0, l2_norm_clip=1e6, **shared).fit()
    plain = descent_of(blobs(), epsilon=np.inf, **shared).fit()
    assert np.abs(flat(plain.weights)).max() > 0.1
    np.testing.assert_allclose(flat(clipped.weights), flat(plain.weights), atol=1e-5)


@pytest.mark.parametrize("adaptation", ["film", "all"])
def test_each_example_adds_its_own_gradient_clipped_to_the_bound(adaptation):
    learner = descent_of(
        pictures(), **TINY_MODEL, adaptation=adaptation, noise_multiplier=0, l2_norm_clip=0.01
    )
    model, rng = learner.classifier, np.random.default_rng(0)
    start = model.initial_weights()
    start["head.weight"] = rng.standard_normal(start["head.weight"].shape, np.float32)
    weights = {name: tf.constant(value) for name, value in start.items()}
    with tf.GradientTape() as tape:
        tape.watch(weights)
        logits = model.logits(weights, learner.inputs.read(np.array([5])))
        loss = model.loss(learner.job.train.labels[5:], logits)
    alone = flat(tape.gradient(loss, weights))

    sums, stacked = learner.sums(learner.inputs, False), {n: w[None] for n, w in weights.items()}
    without, with_it = (flat(sums(stacked, [np.arange(n)], 0).totals) for n in (5, 6))
    np.testing.assert_allclose(with_it - without, 0.01 * alone / np.linalg.norm(alone), atol=1e-7)
    empty = sums(stacked, [np.arange(0)], 0)
    np.testing.assert_array_equal(flat(empty.totals), np.zeros_like(alone), strict=True)


@pytest.mark.parametrize(
    "feature, error", [(np.nan, 1), (1, np.nan), (np.inf, 0), (1e20, 1), (1, 1e20), (1e18, 1e-20)]
)
def test_no_extreme_example_moves_the_sum_by_more_than_the_clip(feature, error):
    inputs, errors = tf.constant([[[1.0, 0], [feature, 1]]]), tf.constant([[[1e-4], [error]]])
    other = tf.constant([[[0.0], [1e-9]]])
    gradients = Gradients(tf.zeros([1, 2]), {"w": errors, "other": other}, {"w": inputs})
    total = PrivateMean(1e-3, 0.0, 1, Secret(0)).summed(gradients)["w"].numpy().ravel()
    assert np.linalg.norm(total - [1e-4, 0]) <= 1.00001e-3


def test_an_empty_batch_gets_new_noise_of_the_accounted_size_and_counts():
    learner = descent_of(
        blobs(width=4000),
        noise_multiplier=3,
        l2_norm_clip=0.5,
        batch_size=10,
        learning_rate=1,
        optimizer="sgd",
        momentum=0,
    )
    optimizer, nobody = learner.optimizer(learner.inputs), [np.arange(0)]
    first, outcome = optimizer.step(optimizer.start(learner.classifier.initial_weights()), nobody)
    second, _ = optimizer.step(first, nobody)
    moves = flat(first.weights), flat(second.weights) - flat(first.weights)
    assert (outcome.examples, second.step) == (0, 2)
    assert np.std(moves, axis=1) == pytest.approx([3 * 0.5 / 10] * 2, rel=0.03)
    assert abs(np.corrcoef(moves)[0, 1]) < 0.04


def test_chunks_change_neither_the_sum_nor_the_noise():
    whole, chunked = (
        flat(descent_of(blobs(), epsilon=2, physical_batch_size=size).fit().weights)
        for size in (None, 7)
    )
    np.testing.assert_allclose(whole, chunked, atol=1e-6)


def test_examples_take_part_at_the_accounted_rate_in_batches_of_varying_size():
    learner = descent_of(blobs(), noise_multiplier=1, batch_size=6, epochs=30)
    sizes = [learner.step(index)["examples"] for index in range(learner.steps)]
    guarantee = learner.guarantee([learner.steps])
    assert (guarantee.sampling_rate, guarantee.steps) == (0.1, 300)
    assert np.mean(sizes) == pytest.approx(6, abs=0.45)
    assert np.var(sizes) == pytest.approx(60 * 0.1 * 0.9, rel=0.3)


@pytest.mark.parametrize("physical_batch_size", [None, 8, 60])
def test_models_side_by_side_equal_models_alone(physical_batch_size):
    learner = descent_of(blobs(), noise_multiplier=0, physical_batch_size=physical_batch_size)
    optimizer = learner.optimizer(learner.inputs, many_models=True)
    members = [np.arange(30), np.arange(0), np.arange(25, 36)]

    def trained(members):
        state = optimizer.start(learner.classifier.initial_weights(), len(members))
        for _ in range(2):
            state, _ = optimizer.step(state, members)
        return [flat(weights) for weights in optimizer.models(state)]

    alone = [trained([own])[0] for own in members]
    np.testing.assert_allclose(trained(members), alone, atol=1e-6)


def test_models_and_streams_share_no_noise():
    learner = descent_of(blobs(width=1000), noise_multiplier=1)
    optimizer = learner.optimizer(learner.inputs, many_models=True)
    start = optimizer.start(learner.classifier.initial_weights(), 2)
    draws = [optimizer.step(start, [np.arange(0)] * 2, stream)[1].gradient for stream in (0, 1)]
    noise = np.concatenate([draw["head.weight"] for draw in draws]).reshape(4, -1)
    assert np.abs(np.corrcoef(noise) - np.eye(4)).max() < 0.08


def test_without_a_noise_seed_no_other_seed_repeats_the_noise():
    def trained():
        tf.random.set_seed(0)
        return flat(descent_of(blobs(), epsilon=1, noise_seed=None).fit().weights)

    try:
        assert not np.allclose(trained(), trained())
    finally:
        tf.random.set_seed(None)
