"""The mechanism: what the server computation does with clients' updates."""

import types

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from filmfed import InputError, fl
from filmfed.backend import tf
from filmfed.fl import simulation
from filmfed.fl.clients.local_training import Participants
from filmfed.fl.parts import Parts
from filmfed.fl.round import ClientSide
from filmfed.fl.tff_bridge.optimizer import build_server_optimizer
from filmfed.fl.tff_bridge.private_mean import private_mean_factory
from filmfed.fl.tff_bridge.users_aggregator import UsersAggregation
from filmfed.layout import Layout
from filmfed.privacy.secret import Secret
from filmfed.spec.plans import check_noise_can_be_split, federated_plan, split_noise
from tests.specs import spec_of


def spec_and_plan(size=4, **options):
    spec = spec_of(fl.FederatedConfig(**{"clients_per_round": 10, "l2_norm_clip": 2.0, **options}))
    return spec, federated_plan(spec, 1000, size)[1]


def server_of(size=4, optimizer=None, noise_seed=0, **options):
    spec, plan = spec_and_plan(size, **options)
    weights = {"a": np.zeros(size // 2, "f4"), "b": np.zeros(size // 2, "f4")}
    model = types.SimpleNamespace(initial_weights=lambda: weights)
    parts = Parts(server_optimizer=optimizer or fl.tff.learning.optimizers.build_sgdm(1.0))
    simulated = simulation.Simulation(spec, None, None, model, parts)
    return simulation.server_of(simulated, plan, weights, Secret(noise_seed))


def clip_of(server):
    return float(server.aggregation.broadcast()[0])


def summed(aggregation, sent, examples):
    examples = tf.constant(examples, tf.float32)
    clients = Participants(examples, None, tf.zeros([len(examples), 2], tf.int64), None)
    client_side = ClientSide(None, None, aggregation.summation)
    return client_side.clip_and_sum(sent, clients, examples, aggregation.broadcast())[0]


def step(server, updates, examples=None):
    """Returns the released mean as one vector, and the totals over clients."""
    updates = np.array(updates, "f4").reshape(-1, server.optimizer.size)
    sent = dict(zip("ab", tf.split(updates, 2, axis=1), strict=True))
    total = summed(server.aggregation, sent, examples or [1] * len(updates))
    mean = server.aggregation.release(total)
    server.step(mean, server.broadcast(0), share=0.01)
    return np.concatenate([mean["a"], mean["b"]]), total.client_totals


@pytest.fixture(scope="module")
def noiseless():
    return server_of(noise_multiplier=0, target_unclipped_quantile=0)


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(arrays("f4", st.tuples(st.integers(1, 4), st.just(4)), elements=st.floats(width=32)))
def test_one_client_changes_the_sum_by_at_most_the_clip(noiseless, updates):
    with_client, without = step(noiseless, updates)[0], step(noiseless, updates[:-1])[0]
    assert 10 * np.linalg.norm(with_client - without) <= 2 * (1 + 1e-5)


def test_the_sum_is_divided_by_the_expected_cohort(noiseless):
    mean, _ = step(noiseless, [[1, 0, 0, 0], [0, 30, 0, 40]])
    np.testing.assert_allclose(mean, [0.1, 0.12, 0, 0.16], rtol=1e-6)


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e20])
def test_an_update_without_a_finite_norm_counts_as_zero_and_is_reported(noiseless, bad):
    mean, client_totals = step(noiseless, [[1, 0, 0, 0], [bad, 1, 1, 1]])
    np.testing.assert_allclose(mean, [0.1, 0, 0, 0])
    assert client_totals.non_finite == 1


def test_an_empty_cohort_gets_fresh_noise_of_the_stated_size():
    server = server_of(20_000, noise_multiplier=1.5, target_unclipped_quantile=0)
    first, second = step(server, [])[0], step(server, [])[0]
    assert first.std() == pytest.approx(1.5 * 2 / 10, rel=0.02)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.03
    assert abs(np.corrcoef(*np.split(first, 2))[0, 1]) < 0.04


def test_a_global_tensorflow_seed_does_not_replay_noise():
    def noise():
        tf.random.set_seed(0)
        return step(server_of(noise_multiplier=1, noise_seed=None), [])[0]

    try:
        assert not np.allclose(noise(), noise())
    finally:
        tf.random.set_seed(None)


def test_adaptive_clipping_splits_the_noise_between_update_and_count():
    options = {"noise_multiplier": 1, "clients_per_round": 100, "target_unclipped_quantile": 0.5}
    server = server_of(400, clipped_count_stddev=2, **options)
    noise, counts = [], []
    for _ in range(300):
        clip = clip_of(server)
        noise.append(step(server, [])[0] / clip)
        counts.append(np.log(clip / clip_of(server)) / 0.2)
    assert 100 * np.std(noise) == pytest.approx((1 - 1 / 16) ** -0.5, rel=0.01)
    assert 100 * np.std(counts) == pytest.approx(2, rel=0.1)
    assert abs(np.corrcoef(noise[0], noise[1])[0, 1]) < 0.3


def test_the_clip_finds_the_quantile_and_survives_updates_of_zero():
    server = server_of(noise_multiplier=0, target_unclipped_quantile=0.5, clip_learning_rate=1)
    for _ in range(40):
        step(server, [[norm, 0, 0, 0] for norm in range(1, 11)])
    assert 5 <= clip_of(server) <= 6
    for _ in range(40):  # Each divides the clip by e^4.5, so float32 would underflow.
        mean, _ = step(server, np.zeros((90, 4)))
    assert clip_of(server) > 0
    assert not mean.any()


def test_a_small_cohort_gets_a_valid_split_or_a_refusal_that_names_the_fix():
    spec, plan = spec_and_plan(clients_per_round=8, noise_multiplier=1)
    update, count = split_noise(spec.rounds.adaptive_clip, plan)
    assert update**-2 + (2 * count) ** -2 == pytest.approx(1)
    too_little = spec_and_plan(clients_per_round=8, noise_multiplier=1, clipped_count_stddev=0.4)
    with pytest.raises(InputError, match=r"--clipped_count_stddev above 0\.5"):
        check_noise_can_be_split(*too_little)


def test_three_fedadam_steps_give_the_numbers_worked_by_hand():
    adam = fl.tff.learning.optimizers.build_adam(0.1, epsilon=0.01)
    server = server_of(2, adam, epsilon=np.inf)
    # Weighted 1:3, the mean update is 0.25 each round. Step t is then
    # 0.1 * 0.25 r / (0.25 r + 0.01), with r = sqrt(1 - 0.999^t): 0.044152, 0.052780, 0.057782.
    for expected in (0.044152, 0.096932, 0.154714):
        step(server, [[1, 0], [0, 0]], examples=[1, 3])
        assert float(server.optimizer.weights["a"][0]) == pytest.approx(expected, abs=1e-5)


def test_tree_noise_on_a_prefix_sum_grows_slower_than_independent_noise():
    server = server_of(4000, algorithm="dp_ftrl", noise_multiplier=1, total_rounds=16)
    sums = np.cumsum([step(server, [])[0] for _ in range(16)], axis=0) * 10 / 2
    assert sums[0].std() == pytest.approx(1, rel=0.05)
    # Honaker's estimate of a node over 16 leaves has variance 16 / 31.
    assert sums[15].std() == pytest.approx((16 / 31) ** 0.5, rel=0.05)


@pytest.mark.parametrize("budget", [{"noise_multiplier": 1}, {"epsilon": np.inf}])
def test_clients_summed_at_once_equal_clients_passed_one_by_one_through_tff(budget):
    updates = [[1, 0, 0, 0], [0, 30, 0, 40], [0, 0, 0, 0], [np.nan, 1, 1, 1], [1e20, 0, 0, 0]]
    server, examples = server_of(**budget), [1, 2, 3, 4, 5]
    factory = fl.tff.aggregators.MeanFactory()
    spec, plan = spec_and_plan(**budget)
    if plan:
        factory = private_mean_factory(spec.rounds, plan, 4, Secret(0))
        factory = fl.tff.aggregators.concat_factory(factory)
    through_tff = UsersAggregation(factory, Layout({"all": tf.TensorSpec([4])}))
    for _ in range(2):  # The second round has the clip that the first one's count gave.
        total = summed(through_tff, {"all": tf.constant(updates, tf.float32)}, examples)
        expected = through_tff.release(total)["all"]
        assert np.abs(expected).max() > 0.01
        np.testing.assert_allclose(step(server, updates, examples)[0], expected, 1e-5)


def two_steps(algorithm):
    """The weight after mean updates of 0.1 and then 1e-4, at a server rate of 1."""
    options = {"algorithm": algorithm, "server_learning_rate": 1, "epsilon": np.inf}
    optimizer = build_server_optimizer(spec_of(fl.FederatedConfig(**options)).rounds.server)
    server = server_of(2, optimizer, **options)
    for update in (0.1, 1e-4):
        step(server, [[update, 0]])
    return float(server.optimizer.weights["a"][0])


@pytest.mark.parametrize("algorithm", ["fedavgm", "dp_ftrl"])
def test_the_server_has_momentum(algorithm):
    assert two_steps(algorithm) == pytest.approx(0.1 + (0.9 * 0.1 + 1e-4))


@pytest.mark.parametrize("algorithm", ["fedadam", "fedyogi"])
def test_adam_and_yogi_each_follow_their_own_rule(algorithm):
    weight, first, second = 0.0, 0.0, 1e-6 if algorithm == "fedyogi" else 0.0
    for count, update in enumerate((0.1, 1e-4), 1):
        gap = update**2 - second
        first += 0.1 * (update - first)
        second += 1e-3 * (np.sign(gap) * update**2 if algorithm == "fedyogi" else gap)
        weight += np.sqrt(1 - 0.999**count) / (1 - 0.9**count) * first / (np.sqrt(second) + 0.01)
    assert two_steps(algorithm) == pytest.approx(weight, rel=1e-4)
