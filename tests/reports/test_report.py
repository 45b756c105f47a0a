import dataclasses
import itertools
import json
import os
import re
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

from filmfed import InputError
from filmfed.privacy.auditing.lower_bound import audit as one_run_audit
from filmfed.reports import ReportConfig, write_report
from filmfed.reports.sections.attacks import highest_tpr
from tests.reports.folders import Report, attack_result, guarantee, write_run


def test_every_kind_of_run_gets_its_figures_on_one_self_contained_page(root):
    folders = (root / str(number) for number in itertools.count())
    grid = [
        *itertools.product(["vtab_pets"], ["head"], (1, "inf"), (5, 50)),
        *itertools.product(["vtab_pets"], ("film", "all"), ["inf"], [5]),
        *itertools.product(["vtab_svhn"], ("head", "all"), ["inf"], [5]),
    ]
    for dataset, adaptation, epsilon, shots in grid:
        flags = {"adaptation": adaptation, "epsilon": epsilon, "examples_per_class": shots}
        write_run(
            next(folders), "train", dataset_name=dataset, result={"train": {"accuracy": 1}}, **flags
        )
    for adaptation, size in (("head", 10), ("film", 100)):
        cost = {"parameters_per_client": size, "bytes_up": 40 * size, "bytes_down": 40 * size}
        rows = [{"round": 1, "clip": 0.1}, {"round": 2, "clip": 0.2}]
        write_run(next(folders), adaptation=adaptation, rows=rows, result={"communication": cost})
    write_run(
        next(folders), "probe", epsilon=1, rows=[{"epoch": 1, "epsilon": 1, "test_accuracy": 0.5}]
    )
    write_run(next(folders), "attack", epsilon=1, result=attack_result(0.9))
    report = Report(root)
    assert {re.sub(r"_\d+$", "", name) for name in report.figures} == {
        "accuracy_against_bytes_up",
        "accuracy_against_communication",
        "accuracy_against_epsilon",
        "accuracy_against_shots",
        "accuracy_against_transfer_difficulty",
        "film_minus_head",
        "learning_curves",
        "probes_by_method",
        "roc",
        "train_against_test",
        "train_and_test_against_shots",
    }
    assert {"attacks", "shot_multipliers", "transfer_difficulty", "vtab"} <= set(report.tables)
    assert "Clip norm" in report.figures["learning_curves_1"]
    assert "stroke-dasharray" in report.figures["roc"]
    addresses = re.findall(r'(?:src|href)="(.{5})', report.page)
    assert addresses.count("data:") == len(report.figures)
    assert all(address.startswith(("data:", "#")) for address in addresses)


def test_true_and_hypothetical_epsilon_are_kept_apart_and_rounded_up(root):
    write_run(
        root / "a", epsilon=8, privacy=guarantee(25.20001, 7.99901), rows=[{"round": 1, "clip": 1}]
    )
    report = Report(root)
    (row,) = report.tables["results"]
    assert (row["epsilon"], row["hypothetical_epsilon"]) == ("25.21", "8")
    assert ">25.21<" in report.page and ">25.2<" not in report.page
    assert "ε = 25.21" in report.figures["learning_curves_1"]


def test_a_seeded_guarantee_and_a_violated_one_are_flagged(root):
    sizes = {"canaries": 1000, "guesses": 100, "correct": 100, "guesses_needed": None}
    bounds = {"stated_epsilon": 1.0, "epsilon_lower_bound": 3.469, "most_showable": 3.469}
    audit = {"verdict": "violated", "delta": 1e-5, **sizes, **bounds}
    write_run(
        root / "a", "fl-audit", privacy=guarantee(1.0, noise_seeded=True), result={"audit": audit}
    )
    report = Report(root, drawn=False)
    assert "--noise_seed" in report.column("guarantees", "warning")[0]
    assert [(row["verdict"], row["lower_bound"]) for row in report.tables["audits"]] == [
        ("violated", "3.46")
    ]


def test_bad_folders_are_listed_with_their_cause_and_lose_nothing_else(root):
    write_run(root / "good")
    (write_run(root / "unfinished") / "result.json").unlink()
    (write_run(root / "cut") / "result.json").write_text('{"format_version": 1, "te')
    (write_run(root / "orphan") / "config.json").unlink()
    (write_run(root / "curves", seed=1) / "metrics.csv").write_bytes(b"round,clip\n1,\xff\n")
    write_run(root / "extended", total_rounds=9, result={"rounds": 3})
    write_run(root / "newer", result={"format_version": 99})
    write_run(root / "wordy", test="high")
    write_run(root / "negative", privacy=guarantee(-1.0))
    write_run(root / "partial", result={"privacy": {"epsilon": 1}})
    failed = {"output_dir": "elsewhere/seed=1", "error": "Out of memory"}
    write_run(root / "sweep", "sweep", result={"runs": [failed]})
    report = Report(root, drawn=False, owner_only=True)
    causes = {os.path.basename(row["folder"]): row["cause"] for row in report.tables["problems"]}
    expected = {
        "unfinished": "Unfinished",
        "extended": "Unfinished",
        "cut": "as JSON",
        "orphan": "config.json",
        "curves": "metrics.csv is damaged",
        "newer": "newer filmfed",
        "wordy": "not a number",
        "negative": "out of range",
        "partial": "Damaged",
        "seed=1": "Out of memory",
    }
    assert causes.keys() == expected.keys()
    assert all(expected[name] in cause for name, cause in causes.items())
    assert report.column("results", "seeds") == ["2"]
    assert (report.folder / "report.html").stat().st_mode & 0o077 == 0
    # Some of these may be private runs, and a cause may name anything.
    shared = Report(root, drawn=False)
    assert set(shared.column("problems", "folder")) == set(expected)
    assert str(root) not in shared.page and "Out of memory" not in shared.page


def test_a_report_of_nothing_but_problems_still_lists_them(root):
    (write_run(root / "a") / "result.json").unlink()
    assert list(Report(root, drawn=False).tables) == ["problems"]


def test_users_names_stay_text(root):
    name = "=<script>$\\frac$&_数\x01"
    labels = ["@SUM(A1)", "+1", " -2", "<b>bold</b>"]
    for adaptation in ("head", "film"):
        write_run(
            root / os.fsdecode(b"<i>\xff") / adaptation,
            "train",
            adaptation=adaptation,
            method=name,
            rows=[{"epoch": 1, "train_loss": 1}],
            result={"test": {"macro_ap": 0.5, "per_class_ap": [0.1, 0.2, 0.3, 0.4]}},
            resolved={"dataset": name, "class_names": labels},
        )
    report = Report(root)
    assert not re.search("<script|<b>bold|<i>", report.page)
    assert "&lt;b&gt;bold" in report.page
    assert report.column("labels", "label")[:4] == ["'@SUM(A1)", "'+1", "' -2", "<b>bold</b>"]
    assert report.column("results", "dataset")[0].startswith("'=<script>")
    assert len(report.figures) == 2
    for svg in report.figures.values():
        assert name[:-1] in "".join(ElementTree.fromstring(svg).itertext())


def test_names_that_are_not_utf_8_are_shown_wherever_they_stand(root):
    name = os.fsdecode(b"caf\xe9")
    audit = dataclasses.asdict(one_run_audit(np.arange(20.0), np.arange(20) > 9, 4, 1.0, 1e-3))
    for copy in ("first", "second"):
        write_run(
            root / name / copy,
            epsilon=1,
            data_path=name,
            history={"first_release": True},
            result={"test": {"macro_ap": 0.5, "per_class_ap": {name: 0.5}}, "audit": audit},
            resolved={"dataset": name},
        )
    (write_run(root / name / "unfinished") / "result.json").unlink()
    report = Report(root, owner_only=True)
    assert report.column("results", "dataset") == report.column("labels", "label") == [r"caf\udce9"]
    for table, rows in (("problems", 2), ("runs", 1), ("audits", 1), ("corrections", 2)):
        assert ["caf�" in folder for folder in report.column(table, "folder")] == [True] * rows


def test_a_new_report_removes_only_its_own_stale_files(root):
    run = write_run(root / "a")
    (write_run(root / "b") / "result.json").unlink()
    (Report(root, drawn=False).folder / "tables" / "mine.csv").write_text("a\n1\n")
    result = json.loads((run / "result.json").read_text()) | {"test": {"accuracy": 0.7}}
    (root / "b" / "result.json").write_text(json.dumps(result))
    tables = Report(root, drawn=False).tables
    assert "mine" in tables and "problems" not in tables


def test_mistakes_name_their_cause(root):
    with pytest.raises(InputError, match="is not a folder"):
        Report(root)
    root.mkdir()
    with pytest.raises(InputError, match="No run folders"):
        Report(root)
    blocked = write_run(root / "a") / "config.json"
    with pytest.raises(InputError, match="Cannot write the report"):
        write_report(ReportConfig(runs=(str(root),), output_dir=str(blocked)))


def test_the_roc_bound_has_both_of_its_branches():
    assert highest_tpr(np.array([0, 0.1, 0.8, 1]), np.log(2), 0.1) == pytest.approx(
        [0.1, 0.3, 0.95, 1]
    )


def test_reports_do_without_tensorflow():
    code = "import sys, filmfed.reports.report; sys.exit('tensorflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
