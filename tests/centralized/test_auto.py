"""`train --method=auto`, and what a run is scored on."""

import dataclasses
import json

import pytest

from filmfed import centralized
from filmfed.spec.auto import centralized as auto
from filmfed.spec.auto.choice import Choice
from tests.centralized import small
from tests.specs import request_of

UNSPLIT = dataclasses.replace(small.blobs(300), validation=None, test=None)


def config_of(folder=None, **settings):
    shared = {"method": "auto", "epsilon": 4, "noise_seed": 0, "accountant": "rdp"}
    return centralized.TrainConfig(output_dir=folder, **shared | settings)


def chosen_flags(dataset, **settings):
    choice = Choice(request_of(config_of(**settings)))
    auto.choose(choice, dataset)
    return choice.flags


def test_a_few_shot_run_scores_the_examples_that_it_did_not_draw(tmp_path):
    result = centralized.train(config_of(tmp_path, examples_per_class=30), UNSPLIT)
    assert [sum(row) for row in result["test"]["confusion"]] == [70] * 3
    assert result["test"]["accuracy"] > 0.9
    assert result["privacy"]["epsilon"] <= 4
    assert centralized.train(config_of(tmp_path, examples_per_class=30), UNSPLIT) == result
    chosen = json.loads((tmp_path / "config.json").read_text())["resolved"]["auto"]
    assert (chosen["method"], chosen["adaptation"]) == ("closed_form", "head")
    assert "test_fraction" not in chosen


def test_it_holds_examples_out_only_where_nothing_else_can_be_scored():
    assert chosen_flags(UNSPLIT)["test_fraction"] == 0.2
    assert "test_fraction" not in chosen_flags(small.blobs())
    assert "test_fraction" not in chosen_flags(UNSPLIT, test_fraction=0)


@pytest.mark.parametrize("given", [{"epochs": 40}, {"mechanism": "banded", "epochs": 2}])
def test_flags_of_descent_win(given, tmp_path):
    result = centralized.train(config_of(tmp_path, **given), small.blobs())
    assert result["steps"] == given["epochs"]


def test_a_run_without_a_score_says_so_first(tmp_path, caplog):
    centralized.train(config_of(tmp_path, method="prototypes", adaptation="head"), UNSPLIT)
    assert "no score" in caplog.text
