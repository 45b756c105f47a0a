import numpy as np
import pytest

from filmfed import InputError
from filmfed.backend import tf
from filmfed.centralized import DPOptimizer

# isort: split
from tensorflow_privacy.privacy.optimizers.dp_optimizer_keras import DPKerasAdamOptimizer

layers = tf.keras.layers
X = np.random.default_rng(0).standard_normal((10, 4, 4, 1), np.float32)
Y = np.arange(10) % 2


def network(*middle):
    start = tf.keras.initializers.GlorotUniform(seed=0)
    model = tf.keras.Sequential(
        [
            layers.Conv2D(2, 3, kernel_initializer=start, input_shape=X.shape[1:]),
            *middle,
            layers.Flatten(),
            layers.Dense(2, kernel_initializer=start),
        ]
    )

    def loss(x, y):
        return tf.nn.sparse_softmax_cross_entropy_with_logits(y, model(x, training=True))

    return model.trainable_variables, loss


def test_a_full_batch_without_noise_equals_tf_privacys_adam():
    (ours, our_loss), (theirs, their_loss) = network(), network()
    optimizer = DPOptimizer(
        tf.keras.optimizers.legacy.Adam(0.1),
        population=10,
        batch_size=10,
        steps=2,
        noise_multiplier=0,
        physical_batch_size=5,
    )
    stock = DPKerasAdamOptimizer(l2_norm_clip=1.0, noise_multiplier=0.0, learning_rate=0.1)
    for _ in range(2):
        optimizer.minimize(our_loss, ours, (X, Y))
        stock.minimize(lambda: their_loss(X, Y), theirs)
    for mine, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(mine, expected, atol=1e-5)


def test_every_step_has_the_accounted_noise_until_the_budget_is_spent():
    weights = tf.Variable(tf.zeros(5000))
    optimizer = DPOptimizer(
        tf.keras.optimizers.SGD(1.0),
        population=10,
        batch_size=1,
        steps=9,
        epsilon=2,
        l2_norm_clip=0.5,
        accountant="rdp",
        noise_seed=0,
    )

    def flat_loss(x):
        return 0 * tf.reduce_sum(weights)

    with pytest.raises(InputError, match="Pass all 10"):
        optimizer.minimize(flat_loss, [weights], [X[:3]])
    for _ in range(9):
        optimizer.minimize(flat_loss, [weights], [X])
    guarantee = optimizer.guarantee()
    assert 1.98 < guarantee.epsilon <= 2 and guarantee.steps == 9
    assert np.std(weights) == pytest.approx(3 * 0.5 * guarantee.noise_multiplier, rel=0.04)
    with pytest.raises(InputError, match="is spent"):
        optimizer.minimize(flat_loss, [weights], [X])


def test_batch_statistics_are_refused():
    variables, loss = network(layers.BatchNormalization())
    optimizer = DPOptimizer(
        tf.keras.optimizers.SGD(), population=10, batch_size=10, steps=1, noise_multiplier=1
    )
    with pytest.raises(InputError, match="batch normalization"):
        optimizer.minimize(loss, variables, (X, Y))
