"""The tutorials run with real weights, and print what they show.

They take too long for `./run test`, so `.ci/run` names this file by itself.
"""

import contextlib
import io
import json
import re
import runpy
import sys
import types
from pathlib import Path
from unittest import mock

import pytest

from filmfed.flags import launcher
from tests.pages import ROOT, TUTORIALS, blocks, lines_of_words

# Scores change with the noise, and so may the digit that a model sees in an image.
NUMBER = r"\d+(?:[.,]\d+)*(?:e-\d+)?|\b(?:zero|one|two|three|four|five|six|seven|eight|nine)\b"
SHORTER = {"fl-sweep": ["--total_rounds=1", "--seeds=2"]}


def run_command(words):
    """Runs one line of a tutorial, and returns its exit status."""
    if words[:2] == ["./run", "python"]:
        with mock.patch.object(sys, "argv", words[2:]):
            runpy.run_path(str(ROOT / words[2]), run_name="__main__")
        return 0
    if words[0] == "cat":
        print(Path(words[1]).read_text("utf-8"))
        return 0
    assert words[0] == "./run"
    return launcher.run(words[1:] + SHORTER.get(words[1], []))


def outline(line):
    return " ".join(re.sub(NUMBER, "0", line).split())


def unprinted(shown, printed):
    """Returns the shown lines that were not printed. In them, … stands for any text."""
    real = [outline(line) for line in printed.splitlines()]
    return [
        line
        for line in shown.splitlines()
        if not any(re.fullmatch(re.escape(outline(line)).replace("…", ".*"), x) for x in real)
    ]


def accuracy_of(run):
    return json.loads(Path(run, "result.json").read_text("utf-8"))["test"]["accuracy"]


# The longest comes first, so that it has a process to itself.
@pytest.mark.parametrize("page", TUTORIALS[::-1], ids=lambda page: page.stem)
def test_a_tutorial_prints_what_it_shows(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = types.ModuleType("tutorial")
    monkeypatch.setitem(sys.modules, "tutorial", script)
    steps, outdated = blocks(page, "sh|python|text"), []
    for (language, code), (following, shown) in zip(steps, [*steps[1:], ("", "")], strict=True):
        if language == "text":
            continue
        shown = shown if following == "text" else ""
        printed, statuses = io.StringIO(), set()
        with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
            if language == "python":
                exec(code, vars(script))
            else:
                statuses = {run_command(words) for words in lines_of_words(code)}
        print(code, printed.getvalue(), sep="\n")
        assert statuses <= {2 if "Error:" in shown else 0}
        outdated += unprinted(shown, printed.getvalue())
    assert not outdated

    if page.stem == "photos":
        assert accuracy_of("runs/january") > 0.6  # Guessing gives a tenth.
    if page.stem == "idea":
        for result in script.results.values():
            assert accuracy_of(result.folder) > 0.4
            assert result["privacy"]["epsilon"] == pytest.approx(1, 0.01)
