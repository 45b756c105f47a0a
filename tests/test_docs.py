"""The manual's examples run, its links lead somewhere, and its page of flags is current."""

import json
import re
import sys
import types
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import filmfed
from filmfed.flags import launcher, reference
from filmfed.models import catalog, load_keras_model
from tests.pages import MANUAL, ROOT, TUTORIALS, blocks, commands

PAGES = [*sorted(ROOT.glob("*.md")), *MANUAL, *TUTORIALS]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.mark.parametrize(
    "page", [page for page in MANUAL if blocks(page, "sh|python")], ids=lambda page: page.name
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


def test_the_readme_leads_from_photos_to_a_scored_and_exported_private_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    photos = np.random.default_rng(0).integers(60, size=(100, 2, 16, 16, 3), dtype=np.uint8)
    photos[:, 0, ..., 2] += 180
    photos[:, 1, ..., 0] += 180
    for user, own in enumerate(photos):
        for name, photo in zip(("blue", "red"), own, strict=True):
            folder = Path("photos", f"user{user}", name)
            folder.mkdir(parents=True)
            Image.fromarray(photo).save(folder / "photo.jpg")
    tiny = ["--random_weights", "--width=4", "--image_size=16", "--noise_seed=1"]

    (block,) = [
        block for _, block in blocks(ROOT / "README.md", "sh") if "--data_path=photos" in block
    ]
    for words in commands(block):
        assert launcher.run(words + tiny if words[0] == "fl-train" else words) == 0

    result = json.loads(Path("runs/photos/result.json").read_text("utf-8"))
    assert result["privacy"]["unit"] == "user"
    assert 7.9 < result["privacy"]["epsilon"] <= 8
    assert result["test"]["accuracy"] > 0.9
    logits = load_keras_model("model.keras")(photos[0].astype(np.float32))
    assert np.argmax(logits, 1).tolist() == [0, 1]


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


def test_the_tutorial_on_a_new_idea_builds_its_example():
    steps = "".join(code for _, code in blocks(ROOT / "docs/tutorials/idea.md", "python"))
    _, _, example = (ROOT / "examples/mechanism.py").read_text("utf-8").split('"""', 2)
    assert steps.split() == example.split()


def test_the_citation_names_this_version():
    assert f"\nversion: {filmfed.__version__}\n" in (ROOT / "CITATION.cff").read_text("utf-8")


def test_the_page_of_flags_is_current():
    assert (ROOT / "docs" / "flags.md").read_text("utf-8") == reference.page() + "\n"
