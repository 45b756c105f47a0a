import math

import numpy as np
import pytest

from filmfed.centralized.pretraining.objectives import Contrastive, Supervised


def test_contrastive_loss_is_nt_xent():
    outputs = np.array([[3, 0], [1, 0], [0, 2], [0, 5]], np.float32)
    # Each view has its partner at cosine 1, and two strangers at cosine 0.
    expected = -math.log(math.exp(2) / (math.exp(2) + 2))
    loss = Contrastive(temperature=0.5, depth=2, width=2).loss(outputs, None)
    assert float(loss) == pytest.approx(expected, rel=1e-5)


def test_smoothing_spreads_its_share_over_all_classes():
    logits = np.log(np.array([[0.8, 0.2]], np.float32))
    loss = Supervised(num_classes=2, smoothing=0.1).loss(logits, np.array([0]))
    assert float(loss) == pytest.approx(-0.95 * math.log(0.8) - 0.05 * math.log(0.2), rel=1e-5)
