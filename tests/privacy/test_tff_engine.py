"""Under `--engine=tff`, one user moves a round's sum by at most the clip.

The engine runs one round from the same state on neighbouring cohorts. The noise is seeded, so it
cancels in their difference, and the server's SGD at a rate of 1 shows the released mean.
"""

from unittest import mock

import numpy as np
import pytest

from filmfed import fl
from filmfed.fl import tff_round
from filmfed.imagesets import from_arrays
from tests.fl import small

CLIP, COHORT, ROUNDING = 0.01, 4, 1e-4
OTHERS = [0, 1, 2]
ORDINARY, LONG, HUGE, OVERFLOWING, NOT_FINITE = ODD_ONES = range(3, 8)


def released_sums(folder):
    """Returns the second round's noised sum over its clip: for `OTHERS`, and with each odd one."""
    arrays = small.vector_arrays((5, 1, 9, 3, 60, 3, 3, 3))
    for client, scale in {HUGE: 1e12, OVERFLOWING: 1e25, NOT_FINITE: 5e37}.items():
        arrays["x_train"][arrays["client_train"] == f"c{client:04}"] *= scale
    config = small.config(
        folder,
        engine="tff",
        algorithm="fedavg",
        noise_multiplier=0.1,
        accountant="rdp",
        l2_norm_clip=CLIP,
        clients_per_round=COHORT,
        client_clipnorm=0,
        total_rounds=1,
    )
    step = tff_round.TffRound.step
    with mock.patch.object(tff_round.TffRound, "step", autospec=True, side_effect=step) as spy:
        fl.train(config, from_arrays(arrays))
    engine = spy.call_args.args[0]
    start, _ = engine.server.state()

    def released(cohort):
        engine.server.restore(start)
        with mock.patch.object(engine, "_draw", return_value=(cohort, cohort)):
            row = engine.step(1)
        assert row["non_finite_clients"] == (cohort[-1] in (OVERFLOWING, NOT_FINITE))
        moves = [x - start[f"weights/{name}"] for name, x in engine.server.weights().items()]
        return COHORT * np.concatenate(moves, axis=None) / row["clip"]

    return released(OTHERS), {client: released([*OTHERS, client]) for client in ODD_ONES}


def test_an_added_or_replaced_user_moves_the_sum_by_at_most_the_clip(tmp_path):
    without, with_one = released_sums(tmp_path)
    moved = {client: np.linalg.norm(total - without) for client, total in with_one.items()}
    # The guarantee's neighbour is a user whose data is replaced by nothing, as these two are.
    assert moved[OVERFLOWING] == moved[NOT_FINITE] == 0
    for client in (ORDINARY, LONG, HUGE):
        assert moved[client] == pytest.approx(1, abs=ROUNDING)
        assert np.linalg.norm(with_one[client] - with_one[NOT_FINITE]) <= 1 + ROUNDING
