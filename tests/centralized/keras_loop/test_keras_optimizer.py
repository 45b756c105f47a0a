import numpy as np
import pytest

from filmfed import InputError
from filmfed.backend import tf
from filmfed.centralized import DPOptimizer, tf_privacy
from filmfed.models.own.keras_variables import tf_variable

layers = tf.keras.layers
X = np.random.default_rng(0).standard_normal((10, 4, 4, 1), np.float32)
Y = np.arange(10) % 2


@pytest.fixture(autouse=True)
def without_a_global_seed():
    tf.random.set_seed(None)
    yield
    tf.random.set_seed(None)


def network(*middle):
    start = tf.keras.initializers.GlorotUniform(seed=0)
    model = tf.keras.Sequential(
        [
            tf.keras.Input(X.shape[1:]),
            layers.Conv2D(2, 3, kernel_initializer=start),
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
        tf.keras.optimizers.Adam(0.1),
        population=10,
        batch_size=10,
        steps=2,
        noise_multiplier=0,
        physical_batch_size=5,
    )
    stock = tf_privacy.DPKerasAdamOptimizer(
        l2_norm_clip=1.0, noise_multiplier=0.0, learning_rate=0.1
    )
    for _ in range(2):
        optimizer.minimize(our_loss, ours, (X, Y))
        stock.minimize(lambda: their_loss(X, Y), [tf_variable(each) for each in theirs])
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
    with pytest.raises(InputError, match="batch normalization"):
        full_batch().minimize(loss, variables, (X, Y))


def full_batch(**settings):
    """A step subtracts the sum of the gradients."""
    plain = {"steps": 3, "noise_multiplier": 0, "accountant": "rdp", "l2_norm_clip": 1e3}
    return DPOptimizer(
        tf.keras.optimizers.SGD(10.0), population=10, batch_size=10, **plain | settings
    )


@pytest.mark.parametrize(
    "kind", ["scatter", "count", "table", "python", "stateless", "print", "summary", "gradient"]
)
def test_every_side_effect_is_refused(kind, tmp_path):
    weight, kept, count = tf.Variable(1.0), tf.Variable([0.0]), tf.Variable([0, 0])
    table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, 0.0)
    writer = tf.summary.create_file_writer(str(tmp_path))

    @tf.custom_gradient
    def keeps_its_gradient(value):
        return value, lambda error: kept.assign([error])[0]

    def loss(x):
        value = tf.reduce_sum(x) * weight
        effects = {
            "scatter": tf.function(lambda: kept.scatter_nd_add([[0]], [value])),
            "count": lambda: count.assign(tf.cast([value, value], tf.int32)),
            "table": lambda: table.insert(tf.constant(0, tf.int64), value),
            "python": lambda: tf.py_function(print, [value], []),
            "stateless": lambda: tf.numpy_function(print, [value], [], stateful=False),
            "print": lambda: tf.print(value),
            "summary": lambda: tf.summary.write("loss", value, step=0),
        }
        if kind == "gradient":
            return keeps_its_gradient(value) ** 2
        with writer.as_default():
            effects[kind]()
        return value

    optimizer = full_batch()
    with pytest.raises(InputError, match="side effects"):
        optimizer.minimize(loss, [weight], [X])
    assert optimizer.iterations == 0 and not kept.numpy().any()


@pytest.mark.parametrize("global_seed", [None, 0, 7])
@pytest.mark.parametrize("source", ["layer", "operation", "generator", "inner function"])
def test_dropout_is_secret_and_apart_for_each_example_whatever_its_seed(source, global_seed):
    def kept_counts(noise_seed):
        tf.random.set_seed(global_seed)
        weights, layer = tf.Variable(tf.zeros(2000)), layers.Dropout(0.5, seed=1)
        generator = tf.random.Generator.from_seed(1)
        drop = {
            "layer": lambda x: layer(x, training=True),
            "operation": lambda x: tf.nn.dropout(x, 0.5, seed=1),
            "generator": lambda x: 2 * x * tf.round(generator.uniform([2000])),
            "inner function": tf.function(lambda x: tf.nn.dropout(x, 0.5), autograph=False),
        }[source]
        seeds = [*layer.variables, generator.state]
        before = [seed.numpy().tolist() for seed in seeds]
        optimizer = full_batch(physical_batch_size=4, noise_seed=noise_seed)
        optimizer.minimize(lambda x: drop(x) * weights, [weights], [np.full((10, 2000), 0.5, "f4")])
        assert [seed.numpy().tolist() for seed in seeds] == before
        return -weights.numpy()

    first, second = kept_counts(0), kept_counts(1)
    assert np.var(first) == pytest.approx(10 / 4, rel=0.15)  # Binomial. Shared masks would give 9.
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.1


@pytest.mark.parametrize(("global_seed", "seed"), [(None, 1), (0, None)])
def test_a_seed_that_cannot_be_replaced_is_refused(global_seed, seed):
    tf.random.set_seed(global_seed)
    weights, optimizer = tf.Variable(1.0), full_batch()
    drop = tf.function(lambda x: tf.nn.dropout(x, 0.5, seed=seed), autograph=False)
    drop(tf.constant(X[:1]))
    with pytest.raises(InputError, match="fixed seed"):
        optimizer.minimize(lambda x: drop(x) * weights, [weights], [X])
    assert optimizer.iterations == 0


def test_an_embedding_and_an_lstm_get_their_gradients():
    model = tf.keras.Sequential([tf.keras.Input([3]), layers.Embedding(2, 2), layers.LSTM(2)])
    tokens, variables = (X[:, 0, :3, 0] > 0).astype("f4"), model.trainable_variables
    with tf.GradientTape() as tape:
        total = tf.reduce_sum(model(tokens))
    steps = map(tf.convert_to_tensor, tape.gradient(total, variables))
    expected = [variable - step for variable, step in zip(variables, steps, strict=True)]
    full_batch().minimize(model, variables, [tokens])
    for variable, value in zip(variables, expected, strict=True):
        np.testing.assert_allclose(variable.numpy(), value, atol=1e-5)


def test_a_traced_step_is_refused():
    (variables, loss), optimizer = network(), full_batch()
    step = tf.function(lambda: optimizer.minimize(loss, variables, (X, Y)), autograph=False)
    with pytest.raises(InputError, match="plain Python loop"):
        step()
    assert optimizer.iterations == 0


def test_a_step_that_fails_after_its_release_is_counted_and_its_noise_never_returns():
    weights, seen = tf.Variable(tf.zeros(1000)), []

    class Failing:
        def apply_gradients(self, pairs):
            seen.append(pairs[0][0].numpy())
            raise KeyboardInterrupt

    optimizer = DPOptimizer(
        Failing(),
        population=10,
        batch_size=5,
        steps=3,
        noise_multiplier=1,
        accountant="rdp",
        noise_seed=0,
    )
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            optimizer.minimize(lambda x: 0 * weights, [weights], [X])
    assert optimizer.guarantee().steps == 2 and abs(np.corrcoef(seen)[0, 1]) < 0.15
    with pytest.raises(InputError, match="still count towards ε"):
        optimizer.iterations = 0
    optimizer.iterations = 3
    assert optimizer.guarantee().steps == 3
