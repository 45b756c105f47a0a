"""DP-SGD on the route that a GPU takes."""

import numpy as np
import pytest

from filmfed.backend import tf
from filmfed.centralized import train
from filmfed.models.batches import GroupedExamples
from filmfed.models.gradients import Gradients
from filmfed.privacy.secret import Secret
from filmfed.training import means as mechanism
from tests.centralized import small


@pytest.mark.parametrize(
    "settings",
    [
        {"adaptation": "film", "physical_batch_size": 4},
        {"adaptation": "head", "cached_views": 2},
    ],
)
def test_batches_of_any_size_share_one_program_and_equal_the_cpus(tmp_path, settings):
    settings |= small.TINY_MODEL | {"augment": True, "batch_size": 3, "noise_multiplier": 0.1}
    results = {
        route: train(
            small.config_of(tmp_path / route, compile=route, **settings), small.pictures(9)
        )
        for route in ("always", "never")
    }
    compiled, plain = (small.flat(small.stored_weights(tmp_path / route)) for route in results)
    np.testing.assert_allclose(compiled, plain, atol=1e-5)
    assert [result["compilations"] for result in results.values()] == [1, 0]


def test_models_side_by_side_equal_the_cpus():
    def trained(route):
        learner = small.descent_of(small.blobs(), noise_multiplier=0, batch_size=20, compile=route)
        optimizer = learner.optimizer(learner.inputs, many_models=True)
        state = optimizer.start(learner.classifier.initial_weights(), 3)
        for _ in range(2):
            state, _ = optimizer.step(state, [np.arange(60), np.arange(0), np.arange(25, 36)])
        return small.flat(state.weights)

    np.testing.assert_allclose(trained("always"), trained("never"), atol=1e-6)


@pytest.mark.parametrize("is_known", [True, False])
def test_tensor_cores_cannot_round_a_gradient_past_the_clip(monkeypatch, is_known):
    def rounded(values):  # To the nearest, as tensor cores do.
        return ((values.numpy().view("u4") + 2**12) >> 13 << 13).view("f4")

    matmul = tf.matmul
    monkeypatch.setattr(tf, "matmul", lambda x, y, **how: matmul(rounded(x), rounded(y), **how))
    monkeypatch.setattr(mechanism, "products_are_rounded", lambda: is_known)
    inputs, errors = map(
        tf.constant, np.random.default_rng(0).normal(9, 1, (2, 500, 1, 4)).astype("f4")
    )
    gradients = Gradients(tf.zeros([500, 1]), {"w": errors}, {"w": inputs})
    clipped = mechanism.PrivateMean(1.0, 0.0, 1, Secret(0)).summed(gradients)["w"]
    norms = np.linalg.norm(clipped.numpy().astype("f8"), axis=(1, 2))
    assert norms.min() > 0.998
    assert (norms.max() <= 1 + 1e-6) == is_known


@pytest.mark.parametrize(
    ("model_type", "route"), [("resnet18", "always"), ("resnet50", "never"), ("harm_rn18", "never")]
)
def test_private_steps_on_every_weight_take_many_examples_in_a_call(monkeypatch, model_type, route):
    settings = small.TINY_MODEL | {"model_type": model_type, "compile": route, "batch_size": 6}
    learner = small.descent_of(
        small.pictures(), adaptation="all", noise_multiplier=0, l2_norm_clip=0.01, **settings
    )
    model, rng = learner.classifier, np.random.default_rng(0)
    weights = model.initial_weights()
    weights["head.weight"] = rng.standard_normal(weights["head.weight"].shape, np.float32)
    weights = tf.nest.map_structure(tf.constant, weights)

    def clipped_gradient(position):
        with tf.GradientTape() as tape:
            tape.watch(weights)
            logits = model.logits(weights, learner.inputs.read(np.array([position])))
            loss = model.loss(learner.job.train.labels[[position]], logits)
        gradient = small.flat(tape.gradient(loss, weights))
        return 0.01 * gradient / np.linalg.norm(gradient)

    read, calls = GroupedExamples.read, []
    monkeypatch.setattr(GroupedExamples, "read", lambda *given: calls.append(1) or read(*given))
    stacked = {name: value[None] for name, value in weights.items()}
    total = learner.sums(learner.inputs, False)(stacked, [np.arange(5)], 0).totals
    assert len(calls) < 5
    np.testing.assert_allclose(small.flat(total), sum(map(clipped_gradient, range(5))), atol=1e-6)
