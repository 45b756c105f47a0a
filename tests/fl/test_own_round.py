"""A user's own aggregator and sampler, as plain functions, and rules that know clients by id."""

import numpy as np
import pytest

from filmfed import InputError, fl
from filmfed.backend import tf
from filmfed.fl.own_round import ChosenCohorts
from filmfed.fl.round import Round
from filmfed.keys import key_of
from tests.fl import small

SIZE = 21  # Three biases, and then six features by three classes.
PLAIN_STEPS = {"algorithm": "fedavg", "client_epochs_per_round": 1, "client_batch_size": 9}
COHORTS = [["c0005", "c0000", "c0002"], [], ["c0002", "c0007", "c0005", "c0002"], ["c0000"]]


def scripted(done, ids, rng):
    assert ids == [f"c000{index}" for index in range(8)]
    assert isinstance(rng, np.random.Generator)
    return COHORTS[done]


def position_weighted(updates):
    """Its result shows whether the rows came in order."""
    return np.arange(1, len(updates) + 1) @ updates / 10


class Counting(fl.ClientRule):
    """Sends its gradient times minus the number of rounds that it has taken part in.

    Client c0005 sends the opposite.
    """

    specs = fl.RuleSpecs(kept=("rounds",))

    def step(self, gradient, client, broadcast):
        signs = tf.where(client.is_among(["c0005", "nobody"]), 1.0, -1.0)
        rounds = client.kept["rounds"]
        return {
            name: tf.einsum("c,c...->c...", signs, (rounds[name] + 1) * value)
            for name, value in gradient.items()
        }, {}

    def next_kept(self, client, clipped, broadcast):
        return {"rounds": {name: value + 1 for name, value in client.kept["rounds"].items()}}


class FirstTen(fl.Codec):
    def encode(self, message, own_key, shared_key):
        return 2 * message[:10]

    def decode(self, mean, size, shared_key):
        return tf.pad(mean / 2, [[0, size - 10]])

    def bytes_up(self, size):
        return 40


def in_numpy(aggregate, sent=SIZE):
    """Returns the head after `COHORTS` under `Counting`, if clients send their first numbers."""
    arrays = small.vector_arrays()
    x, targets = np.c_[np.ones(37), arrays["x_train"]], np.eye(3)[arrays["y_train"]]
    weights, rounds = np.zeros((7, 3)), dict.fromkeys(arrays["client_train"], 0)
    for cohort in filter(None, COHORTS):
        updates, sizes = [], []
        for name in sorted(set(cohort)):
            own = arrays["client_train"] == name
            odds = np.exp(x[own] @ weights)
            gradient = x[own].T @ (odds / odds.sum(1, keepdims=True) - targets[own]) / own.sum()
            rounds[name] += 1
            updates.append((1 if name == "c0005" else -1) * rounds[name] * gradient.ravel())
            sizes.append(own.sum())
        updates = np.array(updates)[:, :sent]
        weights.flat[:sent] += aggregate(updates) if aggregate else np.average(updates, 0, sizes)
    return {"head.bias": weights[0], "head.weight": weights[1:]}


def scripted_run(folder, route, **parts):
    settings = {"total_rounds": 4, "client_clipnorm": 0, "seconds_per_checkpoint": 0}
    config = small.config(folder, compile=route, clients_per_round=None, **PLAIN_STEPS | settings)
    return fl.train(config, small.vectors(), sampler=scripted, client_rule=Counting(), **parts)


@pytest.mark.parametrize(
    ("route", "aggregator"),
    [("never", None), ("never", position_weighted), ("always", position_weighted)],
)
def test_chosen_cohorts_and_a_rule_that_keeps_state_equal_numpy(tmp_path, route, aggregator):
    result = scripted_run(tmp_path, route, aggregator=aggregator)
    small.assert_same(small.weights_of(tmp_path), in_numpy(aggregator), 1e-5)
    assert list(result.history["clients"]) == [3, 0, 3, 1]
    assert result["privacy"] is None
    assert bool(result["compilations"]) == (route == "always")


@pytest.mark.parametrize("route", ["never", "always"])
def test_a_resumed_run_with_a_codec_equals_numpy(tmp_path, monkeypatch, route):
    step, indices = Round.step, []

    def failing_once(self, index):
        indices.append(index)
        if indices == [0, 1, 2]:
            raise RuntimeError("power cut")
        return step(self, index)

    monkeypatch.setattr(Round, "step", failing_once)
    parts = {"aggregator": position_weighted, "codec": FirstTen()}
    with pytest.raises(RuntimeError, match="power cut"):
        scripted_run(tmp_path, route, **parts)
    with pytest.raises(InputError, match="its aggregator changed"):
        scripted_run(tmp_path, route, **parts | {"aggregator": lambda updates: updates[0]})
    result = scripted_run(tmp_path, route, **parts)
    assert indices == [0, 1, 2, 2, 3]
    small.assert_same(small.weights_of(tmp_path), in_numpy(position_weighted, sent=10), 1e-5)
    assert result["communication"]["bytes_up"] == 7 * 40


@pytest.mark.parametrize("route", ["never", "always"])
def test_a_rule_sees_each_id_and_an_update_without_a_finite_norm_arrives_as_zero(tmp_path, route):
    class Constant(fl.ClientRule):
        def step(self, gradient, client, broadcast):
            sent = tf.cast(client.id % 1000, tf.float32)
            sent = tf.where(client.is_among([]), 0.0, sent)
            sent = tf.where(client.id == key_of("c0001"), np.nan, sent)
            sent = tf.where(client.id == key_of("c0002"), 1e20, sent)
            sent = tf.where(client.is_among("c0003"), -1.0, sent)
            ones = {name: tf.ones_like(value) for name, value in gradient.items()}
            return {name: tf.einsum("c,c...->c...", sent, x) for name, x in ones.items()}, {}

    seen = []

    def record(updates):
        seen.append(updates)
        return [0] * SIZE

    settings = {"total_rounds": 1, "sampler": "fixed", "compile": route}
    config = small.config(tmp_path, **PLAIN_STEPS | settings)
    result = fl.train(
        config, small.vectors([2, 3, 4, 5]), client_rule=Constant(), aggregator=record
    )
    expected = np.outer([key_of("c0000") % 1000, 0, 0, -1], np.ones(SIZE))
    np.testing.assert_array_equal(seen, [expected])
    assert result["non_finite_clients"] == 2


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        (np.zeros((1, SIZE)), r"into 21 numbers.*shape \(1, 21\)"),
        ({"head.bias": 0}, "into 21 numbers"),
        (np.full(SIZE, np.nan), "round 1 is not finite"),
    ],
)
def test_an_aggregators_bad_result_is_refused(tmp_path, returned, message):
    with pytest.raises(InputError, match=message):
        fl.train(
            small.config(tmp_path, sampler="fixed"), small.vectors(), aggregator=lambda _: returned
        )


def sampled(returned):
    return ChosenCohorts(3, 0, lambda *_: returned, ("a", "b", "c")).sample(None, 0).tolist()


@pytest.mark.parametrize("kind", [list, tuple, set, np.array, dict.fromkeys])
def test_a_sampler_may_return_any_collection_of_ids(kind):
    assert sampled(kind(["c", "a", "c"])) == [0, 2]
    assert sampled(kind([])) == []


@pytest.mark.parametrize("returned", [None, "ab", 2, np.array("a"), [0], ["d"], [["a"]]])
def test_a_samplers_bad_result_is_refused(returned):
    with pytest.raises(InputError, match="The sampler"):
        sampled(returned)


@pytest.mark.parametrize("parts", [{"aggregator": position_weighted}, {"sampler": scripted}])
def test_a_function_is_refused_wherever_privacy_is_claimed_or_audited(tmp_path, parts):
    for budget in ({"epsilon": 8}, {"noise_multiplier": 1}):
        with pytest.raises(InputError, match=r"cannot account.*epsilon=math\.inf"):
            fl.train(small.config(tmp_path / "run", **budget), small.vectors(), **parts)
    with pytest.raises(InputError, match="canaries"):
        fl.audit(small.config(tmp_path / "run", fl.AuditConfig), small.vectors(), **parts)
    assert not (tmp_path / "run").exists()


def test_what_is_neither_a_function_nor_a_factory_is_refused(tmp_path):
    for aggregator in ("median", fl.tff.aggregators.MeanFactory):
        with pytest.raises(InputError, match="`aggregator` must be a function"):
            fl.train(small.config(tmp_path), small.vectors(), aggregator=aggregator)
    with pytest.raises(InputError, match="`sampler` must be a function"):
        fl.train(small.config(tmp_path), small.vectors(), sampler="fixed")


def test_a_factory_that_collects_every_update_is_pointed_to_a_function(tmp_path):
    tff = fl.tff
    rows, computation = tff.TensorType(np.float32, [None, SIZE]), tff.tensorflow.computation

    class Collecting(tff.aggregators.UnweightedAggregationFactory):
        def create(self, value_type):
            nothing = tff.federated_computation(lambda: tff.federated_value((), tff.SERVER))
            updates = tff.FederatedType(value_type, tff.CLIENTS)

            @tff.federated_computation(nothing.type_signature.result, updates)
            def aggregate(state, value):
                mean = tff.federated_aggregate(
                    value,
                    computation(lambda: tf.zeros([0, SIZE]))(),
                    computation(lambda x, y: tf.concat([x, y[None]], 0), rows, value_type),
                    computation(lambda x, y: tf.concat([x, y], 0), rows, rows),
                    computation(lambda x: tf.reduce_mean(x, 0), rows),
                )
                return tff.templates.MeasuredProcessOutput(state, mean, state)

            return tff.templates.AggregationProcess(nothing, aggregate)

    factory = tff.aggregators.concat_factory(Collecting())
    with pytest.raises(InputError, match="give `aggregator` a function"):
        fl.train(small.config(tmp_path), small.vectors(), aggregator=factory)
