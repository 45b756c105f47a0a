import math

import pandas as pd
import pytest

from filmfed.reports import few_shot
from filmfed.reports.published import papers


def scores(*rows):
    frame = pd.DataFrame(rows, columns=["adaptation", "level", "shots", "test"])
    return frame.assign(dataset="toy", backbone="net", method="sgd")


def test_the_papers_tables_give_the_multipliers_of_its_figure_2():
    found = few_shot.shot_multipliers(papers.accuracies())
    found = found[found.reference_shots.isin([5, 10])]
    for level, lowest, highest in ((1, 20, 35), (8, 4, 8)):
        at_level = found[found.level == level]
        assert lowest < at_level.multiplier.mean() < highest
        # The figure is drawn from medians, but the tables hold means.
        ends = at_level.groupby("adaptation").multiplier.mean()[["head", "all"]]
        assert list(ends) == pytest.approx([lowest, highest], rel=0.15)


def test_the_papers_tables_give_the_difficulties_of_its_table_1():
    found = few_shot.transfer_difficulties(papers.accuracies())
    is_used = found.shots.isna() | ((found.dataset == "cifar10") & (found.shots == 100))
    found = found[is_used & (found.backbone == "vitb16")].set_index("dataset")
    assert found.difficulty.to_dict() == pytest.approx(papers.transfer_difficulties(), abs=0.1)
    assert found.bucket.value_counts().to_dict() == {"low": 8, "medium": 3, "high": 9}


def test_vtab_means_are_those_printed_under_table_12():
    means = few_shot.vtab_means(papers.accuracies())
    means = means.query("backbone == 'vitb16' and adaptation == 'film' and level == 8")
    printed = {"all": 0.536, "natural": 0.641, "specialized": 0.778, "structured": 0.322}
    assert means.set_index("group").test.to_dict() == pytest.approx(printed, abs=1e-3)
    assert not means.tasks_missing.any()


def test_a_multiplier_says_when_the_shots_that_ran_only_bound_it():
    private = [("head", 2, 10, 0.3), ("head", 2, 110, 0.8)]
    references = [
        ("head", math.inf, 1, 0.2),
        ("head", math.inf, 5, 0.5),
        ("head", math.inf, 10, 0.9),
    ]
    found = few_shot.shot_multipliers(scores(*private, *references, ("film", math.inf, 5, 0.4)))
    assert found[["needs", "multiplier"]].to_numpy().tolist() == [
        ["at most", 10],
        ["about", 10],
        ["more than", 11],
    ]


def test_film_is_compared_with_head_at_the_same_epsilon_and_shots():
    rows = [("film", 1, 5, 0.5), ("head", 1, 5, 0.3), ("head", 2, 5, 0.9), ("head", 1, 9, 0.9)]
    assert list(few_shot.film_minus_head(scores(*rows)).film_minus_head) == [pytest.approx(0.2)]
