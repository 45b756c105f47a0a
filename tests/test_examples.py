"""The examples run as they are, and learn."""

import json
import re
import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def printed_accuracy(capsys):
    return float(re.search(r"Test accuracy: ([\d.]+)", capsys.readouterr().out)[1])


@pytest.mark.parametrize("name", ["client_rule", "early_stopping", "keras_model"])
def test_a_script_learns_within_its_budget(name, capsys):
    script = runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    assert printed_accuracy(capsys) > 0.6  # The noise is not seeded. Guessing gives a third.
    assert script["result"]["privacy"]["epsilon"] == pytest.approx(script["config"].epsilon, 0.01)


def test_the_notebook_ends_in_a_statement_and_a_plot(capsys):
    names = {}
    for cell in json.loads((EXAMPLES / "from_arrays.ipynb").read_text("utf-8"))["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    assert names["result"]["test"]["accuracy"] > 0.4
    assert "ε" in capsys.readouterr().out
    assert [len(axes.lines[0].get_ydata()) for axes in names["axes"]] == [50, 50]


def test_the_median_withstands_attackers_whom_the_mean_follows(capsys):
    script = runpy.run_path(str(EXAMPLES / "robust_median.py"), run_name="__main__")
    printed = capsys.readouterr().out
    with_mean, with_median = map(float, re.findall(r"accuracy with the \w+: ([\d.]+)", printed))
    assert with_mean < 0.4 and with_median > 0.9
    assert "Neither run has any privacy" in printed
    assert script["with_mean"]["privacy"] is script["with_median"]["privacy"] is None
