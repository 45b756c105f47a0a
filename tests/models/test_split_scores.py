import numpy as np
import pytest

from filmfed.centralized.run import learner_of
from filmfed.fl.evaluation.by_user import user_score
from filmfed.models import metrics, split_scores
from filmfed.models.split_scores import SplitScores
from tests.centralized.small import blobs, flat, job_of

EXAMPLES, CLASSES = 50, 7


@pytest.mark.parametrize("multi_label", [False, True])
def test_scores_in_blocks_are_those_of_all_the_logits(monkeypatch, multi_label):
    monkeypatch.setattr(split_scores, "_LOGITS_AT_ONCE", 8 * CLASSES)
    monkeypatch.setattr(split_scores, "_MOST_MULTI_LABEL_LOGITS", 0)
    rng = np.random.default_rng(0)
    logits = rng.standard_normal((EXAMPLES, CLASSES), np.float32).round(1)  # With ties.
    labels = rng.integers(CLASSES - 1, size=EXAMPLES)
    if multi_label:
        labels = (rng.random(logits.shape) < np.linspace(0, 0.5, CLASSES)).astype(np.uint8)

    def predict(positions):
        assert len(positions) <= 8
        return logits[positions]

    scores = SplitScores(predict, labels, CLASSES)
    found, expected = scores.pooled(), metrics.score(logits, labels)
    assert list(found) == list(expected)
    for name in ("loss", "calibration_error"):
        assert found.pop(name) == pytest.approx(expected.pop(name), rel=1e-12)
    assert found == expected
    own = np.arange(3, EXAMPLES, 5)
    assert scores.of_user(own) == user_score(logits[own], labels[own])


@pytest.mark.parametrize("method", ["prototypes", "dp_sgd"])
def test_training_in_blocks_gives_the_same_model(monkeypatch, method):
    def weights():
        return flat(learner_of(job_of(blobs(), method=method, epsilon=np.inf)).fit().weights)

    whole = weights()
    monkeypatch.setattr(split_scores, "_LOGITS_AT_ONCE", 25 * 3)
    np.testing.assert_allclose(weights(), whole, atol=1e-4)
