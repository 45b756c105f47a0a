import pandas as pd
import pytest

from filmfed.reports.sections import comparison
from tests.reports.folders import attack_result, guarantee, pooled, write_run

TABLE_5 = {
    "dataset_name": "cifar10",
    "model_type": "vitb16_augreg",
    "examples_per_class": 10,
    "epsilon": 1,
}


def beside(tmp_path, command, **flags):
    write_run(tmp_path / "run", command, **flags)
    tables = comparison.parts(pooled(tmp_path))
    return pd.concat(table.frame for table in tables).to_dict("records")


def test_a_published_figure_stands_beside_ours_with_what_differs(tmp_path):
    (row,) = beside(tmp_path, "train", tune_trials=0, **TABLE_5)
    assert (row["table"], row["published"], row["ours"]) == (5, pytest.approx(0.303), 0.5)
    assert row["differences"] == "tune_trials 0 (paper: 20); δ 0.001 (paper: 0.01)"


@pytest.mark.parametrize(
    "other",
    [
        {"epsilon": 1.5},
        {"examples_per_class": 11},
        {"model_type": "dinov2_small"},
        {"random_weights": True},
        {"binary_label": "cat"},
        {"dataset_name": "digits"},
    ],
)
def test_nothing_stands_beside_a_setting_that_is_not_comparable(tmp_path, other):
    assert not beside(tmp_path, "train", **(TABLE_5 | other))


@pytest.mark.parametrize(
    ("privacy", "relation"),
    [
        (guarantee(3.64, 2.9, noise_multiplier=5.266 / 5), "the paper's noise"),
        (guarantee(8.0), "the paper's is hypothetical"),
        (guarantee(25.2, 8.0), "the same hypothetical ε"),
    ],
)
def test_a_federated_comparison_says_how_the_epsilons_relate(tmp_path, privacy, relation):
    (row,) = beside(tmp_path, "fl-train", dataset_name="fed_cifar100", privacy=privacy)
    assert (row["published"], row["epsilon"]) == (pytest.approx(0.271), privacy.epsilon)
    assert relation in row["differences"]
    assert "population 100 (paper: 500)" in row["differences"]


def test_table_14_stands_beside_an_attack_on_another_backbone(tmp_path):
    flags = {"dataset_name": "cifar100", "examples_per_class": 10}
    rows = beside(tmp_path, "attack", result=attack_result(0.25), **flags)
    (auc,) = (row for row in rows if row["metric"] == "AUC")
    assert (auc["ours"], auc["published"]) == pytest.approx((0.8, 0.992))
    assert "resnet18 (paper: resnet50)" in auc["differences"]


def test_an_unsound_published_figure_is_marked_as_no_target(tmp_path):
    flags = {"dataset_name": "cifar10", "model_type": "harm_rn18", "epsilon": 1.5}
    (row,) = beside(tmp_path, "probe", method="dp_dfa", head="mlp", **flags)
    assert row["published"] == pytest.approx(0.782)
    assert "no target" in row["differences"]
