"""Runs are compared only by the flags that could change their models."""

import json
import shutil
from pathlib import Path

import pytest

from filmfed.files import to_json
from filmfed.runs import migrations
from filmfed.runs.stored import flags_in_effect, read_config, read_result
from filmfed.spec.request import Request
from tests.reports.folders import Report, pooled, write_run

STORED = Path(__file__).parents[1] / "stored"


def test_closed_form_runs_are_not_ranked_by_their_rounds(root):
    for rounds in (10, 20):
        write_run(
            root / str(rounds), algorithm="closed_form", total_rounds=rounds, validation=1 / rounds
        )
    (row,) = Report(root, drawn=False).tables["results"]
    assert (row["seeds"], row["variant"]) == ("2", "")


@pytest.mark.parametrize(
    ("command", "flag", "unused", "used"),
    [
        (
            "fl-train",
            "client_learning_rate",
            {"algorithm": "closed_form"},
            {"algorithm": "fedadam"},
        ),
        ("fl-train", "server_momentum", {"algorithm": "fedadam"}, {"algorithm": "fedavgm"}),
        ("fl-train", "l2_norm_clip", {"epsilon": "inf"}, {"epsilon": None, "noise_multiplier": 0}),
        (
            "fl-train",
            "clip_learning_rate",
            {"epsilon": 1, "target_unclipped_quantile": 0},
            {"epsilon": 1, "target_unclipped_quantile": None},
        ),
        ("train", "epochs", {"method": "prototypes"}, {"method": "dp_sgd"}),
        ("train", "ridge", {"method": "dp_sgd"}, {"method": "least_squares"}),
        ("fl-train", "lora_rank", {"adaptation": "film"}, {"adaptation": "lora"}),
        ("fl-train", "dirichlet_alpha", {"partition": "iid"}, {"partition": "dirichlet"}),
    ],
)
def test_a_flag_splits_a_pool_only_where_it_is_used(tmp_path, command, flag, unused, used):
    def seeds(folder, flags):
        values = (2, 3) if flag in ("epochs", "lora_rank") else (0.2, 0.3)
        for seed, value in enumerate(values):
            write_run(folder / str(seed), command, seed=seed, **flags, **{flag: value})
        return pooled(folder).seeds.tolist()

    assert seeds(tmp_path / "unused", unused) == [2]
    assert seeds(tmp_path / "used", used) == [1, 1]


@pytest.mark.parametrize("name", ["film", "dp_ftrl", "dp_sgd", "pate", "closed_form"])
def test_a_run_of_the_first_release_pools_with_the_same_run_made_today(root, name):
    old = shutil.copytree(STORED / "format_1" / "finished" / name, root / "old")
    config, result = read_config(old), read_result(old)
    command = config["command"]
    flags = Request.from_recorded(command, flags_in_effect(config) | {"seed": 1}).recorded()
    facts = {key: config[key] for key in ("command", "parts", "data", "charge")}
    facts["resolved"] = json.loads((old / "config.json").read_text())["resolved"]
    facts["history"] = migrations.NEW_HISTORY
    (root / "new").mkdir()
    for file, content in (("config.json", flags | facts), ("result.json", result)):
        today = content | {"format_version": migrations.FORMAT_VERSION}
        (root / "new" / file).write_text(to_json(today))
    assert pooled(root).seeds.tolist() == [2]


@pytest.mark.parametrize("release", ["format_1", "format_2"])
def test_a_method_that_is_gone_keeps_its_name_beside_the_other_runs_on_its_data(root, release):
    for name in ("least_squares", "prototypes"):
        shutil.copytree(STORED / release / "finished" / name, root / name)
    report = Report(root, drawn=False)
    assert report.column("results", "method") == ["least_squares", "prototypes"]
    assert report.column("results", "dataset") == ["digits", "digits"]
    assert "least squares" in report.shown("results")
