"""One contract for every mechanism: its noise is what the stated ε assumes, and is never reused.

A spy stands at the point where a sum gets its noise. It sees the sum go in and come out, and
measures the difference against the clip that the sum's records were held to.
"""

import contextlib
import dataclasses
import math
from unittest import mock

import numpy as np
import pytest

from filmfed import centralized, fl
from filmfed.backend import tf
from filmfed.centralized.attacks.shadow_models import ShadowModels
from filmfed.centralized.probing.voting import ConfidentGnMax
from filmfed.imagesets import from_arrays
from filmfed.privacy.mechanisms import queries
from filmfed.privacy.mechanisms.gaussian import Gaussian
from filmfed.privacy.mechanisms.settings import MECHANISMS as TABLE
from filmfed.privacy.secret import Secret
from filmfed.runs.run_folder import RunFolder
from filmfed.training.search import ChargedSearch
from tests.centralized.small import interrupt
from tests.fl import small
from tests.specs import request_of

STEPS, USERS, WIDTH = 4, 40, 1000
ARRAYS = small.vector_arrays([1] * USERS, width=WIDTH)
COMMON = {"adaptation": "head", "accountant": "rdp", "epsilon": 4, "seconds_per_checkpoint": 0}
ROUNDS = {"total_rounds": STEPS, "clients_per_round": 10, "rounds_per_eval": 0}
EPOCHS = {"epochs": 2, "batch_size": 20, "epochs_per_eval": 0}
COMMANDS = {
    "fl-train": (fl.train, fl.FederatedConfig, ROUNDS),
    "train": (centralized.train, centralized.TrainConfig, EPOCHS),
    "probe": (centralized.probe, centralized.ProbeConfig, EPOCHS | {"hidden_units": 4}),
}
MECHANISMS = {
    "fedadam": ("fl-train", {"compile": "always"}),
    "fixed cohorts and clip": ("fl-train", {"sampler": "fixed", "target_unclipped_quantile": 0}),
    "simulated": ("fl-train", {"simulated_clients_per_round": 20}),
    "dp_ftrl": ("fl-train", {"algorithm": "dp_ftrl"}),
    "banded": ("fl-train", {"mechanism": "banded", "bands": 3, "client_dropout": 0.3}),
    "blt": ("fl-train", {"mechanism": "blt", "compression": "project", "kept_fraction": 0.9}),
    "distributed": ("fl-train", {"mechanism": "distributed", "client_learning_rate": 0}),
    "local": ("fl-train", {"mechanism": "local", "compression": "top_k"}),
    "dropout": ("fl-train", {"client_dropout": 0.9, "client_rule": "scaffold"}),
    "closed_form": ("fl-train", {"algorithm": "closed_form", "refinement_steps": 0}),
    "refined": ("fl-train", {"algorithm": "closed_form", "refinement_steps": 2}),
    "closed_form_start": ("fl-train", {"closed_form_start": 0.5, "refinement_steps": 0}),
    "dp_sgd": ("train", {"centring_share": 0.2, "l2_norm_clip": 0.3}),
    "banded steps": ("train", {"mechanism": "banded", "bands": 2}),
    "prototypes": ("train", {"method": "prototypes"}),
    "closed_form on examples": ("train", {"method": "closed_form", "refinement_steps": 0}),
    "refined on examples": ("train", {"method": "closed_form", "refinement_steps": 2}),
    "dp_sgld": ("probe", {"method": "dp_sgld", "private_normalization": True}),
    "dp_dfa": ("probe", {"method": "dp_dfa", "compile": "always"}),
}
CORRELATED = ("dp_ftrl", "banded", "blt", "banded steps")
WITHOUT_STEPS = ("refined", "refined on examples", "prototypes")
# These draw their noise by the very code of "fedadam", "refined" or "refined on examples".
SAME_SOURCE = ("simulated", "dropout", "closed_form", "closed_form on examples")


@dataclasses.dataclass
class Release:
    noise: np.ndarray  # In clip norms.
    multiplier: float  # What the query was asked for. A single number is too few to measure.


@contextlib.contextmanager
def spying():
    releases, release = [], queries.MechanismQuery.get_noised_result

    def watched(query, sums, state):
        total, *rest = release(query, sums, state)

        def record(before, after, clip):
            if query._mechanism.changes_messages:  # Then the test's clients send zeros.
                assert not before.any()
                before = 0
            releases.append(Release((after - before) / clip, query._noise_multiplier))
            return after

        (seen,) = queries._callback(record)([sums.vector, total, state.clip], [tf.float32])
        return tf.ensure_shape(seen, total.shape), *rest

    with mock.patch.object(queries.MechanismQuery, "get_noised_result", watched):
        yield releases


def run(name, folder, **changes):
    command, settings = MECHANISMS[name]
    train, config, lengths = COMMANDS[command]
    chosen = COMMON | lengths | settings | changes
    return train(config(output_dir=folder, **chosen), from_arrays(ARRAYS))["privacy"]


def assert_unrelated(releases):
    vectors = [each.noise[:WIDTH] for each in releases if len(each.noise) >= WIDTH]
    assert len(vectors) > 1
    # Under independence a correlation has deviation 0.03.
    assert np.abs(np.corrcoef(vectors) - np.eye(len(vectors))).max() < 0.25


@pytest.mark.parametrize("name", MECHANISMS)
def test_the_noise_is_what_the_event_assumes(name, tmp_path):
    with spying() as releases:
        privacy = run(name, tmp_path, noise_seed=0)
    vectors = [each for each in releases if len(each.noise) > 1]
    noises = [each.noise for each in vectors]
    if privacy["mechanism"]["name"] != "gaussian":
        # test_releases.py holds noise of this error against each mechanism's event.
        assert [each.multiplier for each in releases] == [privacy["noise_multiplier"]] * STEPS
        error = np.sqrt(np.mean(np.cumsum(noises, 0) ** 2))
        assert error == pytest.approx(privacy["prefix_sum_error"], rel=0.04)
        return
    for each in vectors:
        error = 4 / math.sqrt(2 * len(each.noise))
        assert each.noise.std() == pytest.approx(each.multiplier, rel=error)
    # Gaussians compose by adding these precisions, so nothing ran that was not paid for.
    paid = privacy["steps"] / privacy["noise_multiplier"] ** 2
    paid += sum(noise**-2 for noise in privacy["one_off_noise_multipliers"])
    assert sum(each.multiplier**-2 for each in releases) == pytest.approx(paid, rel=1e-6)
    if len(vectors) > 1:
        assert_unrelated(releases)


@pytest.mark.parametrize("name", [name for name in MECHANISMS if name not in SAME_SOURCE])
def test_noise_is_fresh_across_runs_and_resumes(name, tmp_path, monkeypatch):
    """Two runs draw the same step: one from its start, and one from the checkpoint before it."""
    with spying() as releases:
        if name not in WITHOUT_STEPS:
            interrupt(monkeypatch, RunFolder, "save", 2)
            with pytest.raises(KeyboardInterrupt):
                run(name, tmp_path / "run")
        else:
            run(name, tmp_path / "other")
        run(name, tmp_path / "run")
    if name in CORRELATED:  # Its rounds are correlated by design, but for what is new in each.
        _, lost, again = releases[:3]
        assert np.std(lost.noise - again.noise) > 0.5 * lost.multiplier
    else:
        assert_unrelated(releases)


@pytest.mark.parametrize("name", ["distributed", "local"])
def test_clients_that_drop_out_take_their_noise_with_them(name, tmp_path):
    least = {"min_honest_clients": 7} if name == "distributed" else {}
    with spying() as releases:
        privacy = run(name, tmp_path, client_dropout=0.3, total_rounds=12, noise_seed=0, **least)
    answered = np.array([int(row["clients"]) for row in small.rows_of(tmp_path)])
    noise = privacy["noise_multiplier"]
    if least:
        assert answered.min() < 7 <= answered.max()
        expected = noise * np.sqrt(answered[answered >= 7] / 7)
    else:
        expected = 2 * noise * np.sqrt(answered)
    assert [each.noise.std() for each in releases] == pytest.approx(expected, rel=0.05)


def test_the_count_of_unclipped_updates_has_its_noise():
    query = queries.AdaptiveClipQuery(
        queries.MechanismQuery(Gaussian(), 1, 1.0, 0.0, Secret(0)),
        quantile=0.5,
        learning_rate=1.0,
        count_stddev=3.0,
        expected_records=100.0,
        secret=Secret(0),
    )
    state, empty = query.initial_global_state(), query.initial_sample_state()
    states = (state._replace(draws=tf.constant(draw, tf.int64)) for draw in range(500))
    counts = [100 * np.log(query.get_noised_result(empty, each)[1].clip) for each in states]
    assert np.std(counts) == pytest.approx(3, rel=0.1)


@pytest.mark.parametrize("mechanism", ["gaussian", "tree", "distributed"])
def test_a_learning_process_never_repeats_its_noise(mechanism):
    tiny = small.TINY_RESNET | {"feature_block": 1, "adaptation": "head"}
    config = fl.FederatedConfig(
        mechanism=mechanism, noise_multiplier=1, clients_per_round=1, **tiny
    )
    process = fl.build_learning_process(config, num_classes=2, population=100)
    start = process.initialize()
    images = [tf.data.Dataset.from_tensors((np.zeros((1, 16, 16, 3), "u1"), np.zeros(1, "i4")))]
    cohort = images if mechanism == "distributed" else []  # Its noise comes from the clients.
    later = process.next(start, cohort).state
    states = (start, start, process.initialize(), later, later)
    heads = [process.next(state, cohort).state.weights["head.weight"].tobytes() for state in states]
    assert len(set(heads)) == len(heads)


@pytest.mark.parametrize("noise_seed", [None, 0])
def test_shadow_models_on_different_workers_share_no_noise(noise_seed):
    """Each worker builds its own `ShadowModels`, and takes blocks of its own."""
    settings = COMMON | {"epochs": 1, "shadow_models": 15, "noise_seed": noise_seed}
    request = request_of(centralized.AttackConfig(**settings))
    with spying() as releases:
        for block in range(2):
            models = ShadowModels(request.spec, request.execution, from_arrays(ARRAYS), {})
            models.train_block(block)
    kernels = [each.noise[-8 * 3 * WIDTH :].reshape(8, -1) for each in releases]
    assert_unrelated([Release(model, 0) for block in kernels for model in block])


def test_pates_votes_and_checks_have_their_noise_afresh():
    count = 20_000
    aggregator = ConfidentGnMax(
        queries=count, answers=count, threshold=13, check_noise=3, vote_noise=10 / math.sqrt(2)
    )
    votes = np.tile([10, 0], (count, 1))
    labels = aggregator.labels(votes, Secret(0))
    # Either falls short by one deviation, which noise makes up for with chance 0.159.
    assert np.mean(labels >= 0) == pytest.approx(0.159, abs=0.01)
    assert np.mean(labels[labels >= 0]) == pytest.approx(0.159, abs=0.02)
    secret = Secret()
    assert np.any(aggregator.labels(votes, secret) != aggregator.labels(votes, secret))


def test_charged_trials_and_their_scores_have_their_noise_afresh(tmp_path, monkeypatch):
    scores, score = [], ChargedSearch._score

    def repeated(search, model, secret):
        if not scores:
            scores.extend(score(search, model, secret.branch(number)) for number in range(200))
        return score(search, model, secret)

    monkeypatch.setattr("filmfed.privacy.search.Search.draw_count", lambda *_: 2)
    monkeypatch.setattr(
        "filmfed.models.prediction.Predictor.logits", lambda *given: np.zeros((len(given[-1]), 3))
    )
    monkeypatch.setattr(ChargedSearch, "_score", repeated)
    with spying() as releases:
        privacy = run(
            "prototypes", tmp_path, method="dp_sgd", tune_trials=2, charge_tuning=True, noise_seed=0
        )
    assert [each.multiplier for each in releases] == [privacy["noise_multiplier"]] * 2 * STEPS
    assert_unrelated(releases)
    assert np.std(scores) == pytest.approx(privacy["one_off_noise_multipliers"][-1], rel=0.15)


def test_every_method_is_under_the_contract():
    def choices(config, field):
        return set(config.__dataclass_fields__[field].metadata["choices"])

    same_aggregator_as_fedadam, tested_apart = {"fedavg", "fedavgm", "fedyogi", "fedprox"}, {"pate"}
    methods = choices(fl.FederatedConfig, "algorithm") | choices(centralized.ProbeConfig, "method")
    methods |= choices(centralized.TrainConfig, "method")
    methods.remove("auto")  # It only picks among the others.
    assert methods - set(MECHANISMS) == same_aggregator_as_fedadam | tested_apart
    assert set(TABLE) - set(MECHANISMS) == {"gaussian", "tree"}  # As fedadam and dp_ftrl.
