import numpy as np
import pytest

from filmfed.privacy.auditing.lower_bound import audit, epsilon_lower_bound


@pytest.mark.parametrize(
    ("correct", "delta", "expected"),
    [(90, 1e-5, 1.626), (100, 1e-5, 3.465), (100, 500**-1.1, 0.69), (50, 1e-5, 0)],
)
def test_the_bound_gives_the_known_figures(correct, delta, expected):
    assert epsilon_lower_bound(1000, 100, correct, delta) == pytest.approx(expected, abs=5e-3)


def test_an_audit_without_the_power_says_so_and_what_would_have_it(monkeypatch):
    # The search for enough guesses is slow where it fails.
    monkeypatch.setattr("filmfed.privacy.auditing.lower_bound._MOST_GUESSES", 2**14)
    included = np.arange(1000) % 2 == 0
    assert audit(included * 1.0, included, 100, 3, 1e-5).verdict == "violated"
    weak = audit(included * 1.0, included, 100, 4, 1e-5)
    assert weak.verdict == "inconclusive"
    assert "3.465" in str(weak)
    needed = weak.guesses_needed
    assert epsilon_lower_bound(needed, needed, needed, 1e-5) >= 4
    assert "No number of canaries" in str(audit(included * 1.0, included, 100, 8, 1e-3))
