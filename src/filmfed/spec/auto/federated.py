"""`--algorithm=auto`: a recipe and its settings, from the flags and public facts alone."""

import math
from typing import Any

from filmfed.console import quiet
from filmfed.imagesets.dataset import Dataset
from filmfed.imagesets.partition import can_hold_out, federate
from filmfed.models.parts import ModelParts
from filmfed.privacy.mechanisms.mechanism import Mechanism
from filmfed.privacy.mechanisms.settings import NOISED_AT_CLIENTS
from filmfed.spec.auto.choice import (
    TEST_FRACTION,
    Choice,
    feature_shape,
    prefer_head,
    prefer_layer_vote,
    prefer_refinement,
    reason_against_closed_form,
    signal_of,
)
from filmfed.spec.methods import RoundsSpec
from filmfed.spec.plans import federated_plan
from filmfed.spec.request import Request
from filmfed.spec.run import FederatedSpec
from filmfed.spec.shared import FEATURES

_PARTS_OF_ANY_RUN = {"backbone", "evaluator", "metrics", FEATURES}
_MANY_USERS = 10_000
_START_SHARE = 0.5
_COHORT_ON_FEATURES, _COHORT_ON_IMAGES = 1000, 200
_PARTICIPATIONS, _FEWEST_ROUNDS, _MOST_ROUNDS = 20, 100, 2000
_WORTHWHILE_GAIN = 1.05
# The server's rate lets the noise on a logit add up to this, if each feature is about 1. It was
# chosen on held-out users.
_LOGIT_NOISE = 4.0
_LARGEST_STEP = 0.1


def choose(
    choice: Choice, dataset: Dataset, model: ModelParts, mechanism: Mechanism | None
) -> None:
    """Fills the choice in.

    Args:
      choice: It begins empty.
      dataset: The run's data, of which only public facts are read.
      model: The parts of the model that the user brings.
      mechanism: The user's own, if there is one.
    """
    spec: FederatedSpec = choice.spec()
    if not dataset.test and can_hold_out(dataset, spec.clients, TEST_FRACTION, spec.seed):
        choice.prefer("the data has no test split.", test_fraction=TEST_FRACTION)
    with quiet():  # The run says whom it holds out.
        users = len(federate(dataset, choice.spec().clients, spec.seed).clients)
    own = model.model or model.backbone
    shape = own.feature_shape if own else feature_shape(spec.model.backbone, dataset)
    size = math.prod(shape) * (1 if model.model else dataset.num_classes)
    signal = signal_of(spec, "user", users, size)
    if not (model.model or model.adaptation):
        prefer_head(choice)

    obstacle = _obstacle_to_closed_form(choice, shape, users)
    need = obstacle or _need_for_rounds(choice)
    if not need:
        choice.set(f"all {users:,} users can take part in each sum.", algorithm="closed_form")
        prefer_layer_vote(choice, dataset)
        prefer_refinement(choice, signal)
        return
    choice.set(f"{need}, so the run has rounds.", algorithm="fedavgm")
    if not obstacle and not (spec.privacy and spec.privacy.noise_multiplier):
        choice.prefer("rounds do best from a fitted head.", closed_form_start=_START_SHARE)
    if choice.spec().closed_form:
        prefer_layer_vote(choice, dataset)
        prefer_refinement(choice, signal)
    reads_images = choice.spec().model.adaptation.adapts_backbone or model.changes_network
    _choose_length(choice, users, _COHORT_ON_IMAGES if reads_images else _COHORT_ON_FEATURES)
    if not {"aggregator", "server_optimizer"} & choice.request.own_parts:
        _choose_noise_and_rate(choice, users, math.prod(shape), size, mechanism)


def would_do_better(request: Request, users: int) -> bool:
    """Returns whether a private run that named no algorithm should be pointed to auto."""
    has_chosen = any(map(request.config.is_given, ("algorithm", "mechanism", "closed_form_start")))
    return not has_chosen and request.own_parts <= {FEATURES} and users < _MANY_USERS


def _obstacle_to_closed_form(choice: Choice, shape: tuple[int, ...], users: int) -> str | None:
    rounds: RoundsSpec = choice.spec().rounds
    if own := sorted(choice.request.own_parts - _PARTS_OF_ANY_RUN):
        return f"you gave your own {own[0].replace('_', ' ')}"
    if choice.is_given("clients_per_round") and rounds.clients_per_round < users:
        return f"only {rounds.clients_per_round:,} of the {users:,} users can be reached at once"
    if rounds.mechanism.mechanism in NOISED_AT_CLIENTS or rounds.simulated_cohort:
        return "the closed form cannot be run under these flags"
    return reason_against_closed_form(shape)


def _need_for_rounds(choice: Choice) -> str | None:
    spec: FederatedSpec = choice.spec()
    if spec.model.adaptation.adapts_backbone:
        return "the backbone is adapted"
    # The closed form honours these values too.
    harmless = {
        "clients_per_round": True,
        "mechanism": spec.rounds.mechanism.mechanism == "gaussian",
        "closed_form_start": not spec.closed_form,
    }
    given = choice.given_only_for({"algorithm": "fedavgm"}, {"algorithm": "closed_form"})
    given = [name for name in given if not harmless.get(name)]
    return f"you gave --{given[0]}" if given else None


def _choose_length(choice: Choice, users: int, largest_cohort: int) -> None:
    rounds: RoundsSpec = choice.spec().rounds
    if choice.is_given("clients_per_round") and rounds.clients_per_round > users:
        choice.set("there are no more users than that.", clients_per_round=users)
    cohort = min(users, largest_cohort, rounds.simulated_cohort or users)
    choice.prefer(
        "a larger cohort would cost more time than it saves noise.", clients_per_round=cohort
    )
    cohort = choice.spec().rounds.clients_per_round or cohort
    count = min(max(math.ceil(_PARTICIPATIONS * users / cohort), _FEWEST_ROUNDS), _MOST_ROUNDS)
    choice.prefer(
        f"each user takes part about {count * cohort / users:.3g} times.", total_rounds=count
    )


def _choose_noise_and_rate(
    choice: Choice, users: int, width: int, size: int, mechanism: Mechanism | None
) -> None:
    spec: FederatedSpec = choice.spec()
    if not spec.privacy:
        choice.prefer("with momentum, that is plain averaging.", server_learning_rate=0.1)
        return
    choice.prefer("a fixed clip bounds each step.", target_unclipped_quantile=0.0)
    rounds: RoundsSpec = choice.spec().rounds

    def error_with(**flags: Any) -> float:
        _, plan = federated_plan(choice.spec(**flags), users, size, mechanism=mechanism)
        assert plan
        return plan.prefix_sum_error() or 0.0

    error = error_with()
    is_settled = mechanism or choice.is_given("mechanism") or choice.is_given("sampler")
    needs_gaussian = rounds.adaptive_clip or rounds.simulated_cohort
    if spec.privacy.epsilon and not (is_settled or needs_gaussian):
        banded = error_with(mechanism="banded")
        if error > _WORTHWHILE_GAIN * banded:
            choice.set(f"it lowers the error {error / banded:.2f}-fold.", mechanism="banded")
            error = banded
        else:
            choice.set("correlated noise would gain little.", mechanism="gaussian")

    step = _LARGEST_STEP
    if error:
        noise = error * math.sqrt(width) / (rounds.clients_per_round * (1 - rounds.server.momentum))
        step = min(step, _LOGIT_NOISE / noise)
    assert rounds.clip
    rate = float(f"{step / rounds.clip:.2g}")
    choice.prefer("a higher one would let the noise drown the logits.", server_learning_rate=rate)
