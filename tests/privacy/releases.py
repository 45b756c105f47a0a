"""Records every sum that a run releases.

Composition bounds each release given the ones before it. So the second of two runs is handed the
first one's outputs as it goes, and both stand on the same model, whose head is zero only at first.
Both have one noise seed, so the noise cancels in their difference. Where clients add the noise, one
more client brings more of it, so there the sums are compared before their noise.
"""

import contextlib
import dataclasses
import math
from typing import Any
from unittest import mock

import numpy as np

from filmfed.centralized import normalizers
from filmfed.centralized.methods import closed_form, prototypes
from filmfed.centralized.methods.descent import Descent
from filmfed.centralized.probing.voting import ConfidentGnMax
from filmfed.fl import closed_form as federated_closed_form
from filmfed.fl.round import Round
from filmfed.fl.simulation import Simulation
from filmfed.fl.tff_bridge.private_mean import PrivateMean
from filmfed.keys import key_of
from filmfed.privacy.mechanisms.distributed import DistributedSkellam
from filmfed.privacy.secret import Secret
from filmfed.training import spending
from filmfed.training.closed_form.means import Noisy
from filmfed.training.private_sums import private_sum


@dataclasses.dataclass(frozen=True)
class Release:
    total: np.ndarray
    sensitivity: float
    outcome: Any


class Releases(list):
    """`size` is the denominator of the steps' means, and `records` that of full-batch sums."""

    def __init__(self, size, records, earlier=()):
        super().__init__()
        self.size, self.records, self._earlier = size, records, earlier

    def note(self, parts, sensitivity, outcome=None):
        """Returns the outcome to go on from."""
        total = np.concatenate([np.ravel(part).astype(np.float64) for part in parts])
        self.append(Release(total, sensitivity, outcome))
        if len(self) <= len(self._earlier):
            theirs = self._earlier[len(self) - 1]
            if theirs.total.shape == total.shape:
                return theirs.outcome
        return outcome

    def times_size(self, means):
        return [self.size * np.asarray(means[name], np.float64) for name in sorted(means)]


@contextlib.contextmanager
def recording(releases):
    """Adds to `releases` each sum that is released in this context."""
    release, train, initialize = PrivateMean.release, Round.train, Simulation.__init__
    advance, labels = Descent.advance, ConfidentGnMax.labels
    clients = []

    def federated_round(aggregation, total):
        mechanism, (clip,) = aggregation._mechanism, aggregation.broadcast()
        mean = release(aggregation, total)
        sums, bound = releases.times_size(mean), float(clip)
        if mechanism.changes_messages:
            sums, bound = [total.sums], mechanism.l2_sensitivity(0)
        elif mechanism.noises_at_clients:
            sums = total.sums.values()
        state, mean = releases.note(sums, bound, (aggregation.state(), mean))
        aggregation.restore(state)
        return mean

    def noting_clients(simulation, *arguments, **options):
        initialize(simulation, *arguments, **options)
        clients[:] = simulation.federation.clients.ids

    def with_the_same_dropouts(round_, index, cohort, broadcast):
        if round_.dropout:
            cohort = np.flatnonzero([(key_of(name) + index) % 2 for name in clients])
        return train(round_, index, cohort, broadcast)

    def gradient_step(learner, index):
        with mock.patch.object(learner, "observe", wraps=learner.observe) as observe:
            row = advance(learner, index)
        sums = releases.times_size(observe.call_args.args[0].gradient)
        learner.load(releases.note(sums, learner.clip(), learner.arrays()), index + 1)
        return row

    def full_batch_sum(chunks, *arguments, clip=1.0):
        total = private_sum(chunks, *arguments, clip=clip)
        # The count is public, so both runs must get the same mean from it.
        return releases.records * releases.note([total], clip, total / releases.records)

    def votes(aggregator, counts, secret):
        for query in counts:
            releases.note([query], math.sqrt(2))
        return labels(aggregator, counts, secret)

    def with_public_count(mean, *of_count):
        """The noise on a mean depends on the count, so both runs go on from the first one's."""
        return Noisy(mean, *releases.note([0], 1, of_count))

    with contextlib.ExitStack() as stack:
        for owner, name, spy in [
            (PrivateMean, "release", federated_round),
            (spending, "secret_of", lambda *_: Secret(0)),
            (Simulation, "__init__", noting_clients),
            (Round, "train", with_the_same_dropouts),
            (DistributedSkellam, "scale", lambda *_: 1000.0),  # It depends on the public count.
            (federated_closed_form, "private_sum", full_batch_sum),
            (Descent, "advance", gradient_step),
            (ConfidentGnMax, "labels", votes),
            (closed_form, "private_sum", full_batch_sum),
            (prototypes, "private_sum", full_batch_sum),
            (normalizers, "private_sum", full_batch_sum),
            (federated_closed_form, "Noisy", with_public_count),
            (closed_form, "Noisy", with_public_count),
        ]:
            stack.enter_context(mock.patch.object(owner, name, spy))
        yield


def moves(first, second):
    """How far each sum moved, in units of the sensitivity that was accounted for it."""
    return np.array(
        [
            np.linalg.norm(a.total - b.total) / a.sensitivity
            for a, b in zip(first, second, strict=True)
        ]
    )
