"""The manual's examples run, its links lead somewhere, and its page of flags is current."""

import re
import shlex
import sys
import types
from pathlib import Path

import pytest

from filmfed.flags import launcher, reference
from filmfed.models import catalog

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "BUILD_NOTES.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, languages):
    return re.findall(rf"^```({languages})\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def commands(block):
    lines = (shlex.split(line, comments=True) for line in block.replace("\\\n", " ").splitlines())
    return [
        words[1:]
        for words in lines
        if words[:1] in (["./run"], ["filmfed"]) and words[1] in launcher.COMMANDS
    ]


@pytest.mark.parametrize(
    "page", [page for page in PAGES[2:] if blocks(page, "sh|python")], ids=lambda page: page.name
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, "example", script)
    known = set(catalog.BACKBONES)
    for language, block in blocks(page, "sh|python"):
        if language == "python":
            exec(block, vars(script))
        else:
            assert commands(block)
            assert [launcher.run(words) for words in commands(block)] == [0] * len(commands(block))
    for name in set(catalog.BACKBONES) - known:
        del catalog.BACKBONES[name]


@each_page
def test_commands_that_are_too_long_to_run_have_valid_flags(page):
    for _, block in blocks(page, "sh|text"):
        for name, *flags in commands(block):
            assert "--help" in flags or launcher.command(name).parse(flags)


@each_page
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings
            ]


def test_the_page_of_flags_is_current():
    assert (ROOT / "docs" / "flags.md").read_text("utf-8") == reference.page() + "\n"
