import json
import subprocess
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from filmfed import InputError
from filmfed.flags import launcher
from filmfed.runs.model_card import model_card
from filmfed.runs.release import Release
from filmfed.runs.stored import read_config
from filmfed.spec.request import Request
from filmfed.spec.stored import repeating_flags

STORED = Path(__file__).parents[1] / "stored" / "format_1"


def section(card, title):
    return " ".join(card.partition(f"## {title}\n")[2].partition("\n## ")[0].split())


def arguments_of(card, folder):
    """As bash reads the card's command."""
    (command,) = (token.content for token in MarkdownIt().parse(card) if token.info == "sh")
    script = "filmfed() { printf '%s\\0' \"$@\"; }\n" + command
    printed = subprocess.run(["bash", "-c", script], cwd=folder, capture_output=True, check=True)
    return printed.stdout.decode().split("\0")[:-1]


def card_of(folder):
    release = Release.read(folder)
    return model_card(release, repeating_flags(release))


def changed_card(model=(), **flags):
    release = Release.read(STORED / "finished" / "film")
    release.model.update(model)
    release.run["flags"].update(flags)
    return model_card(release, repeating_flags(release))


def test_a_card_has_the_data_the_model_the_guarantee_and_its_limits():
    card = card_of(STORED / "finished" / "film")
    assert "`digits` - Trained on: 40 users - The users are made up" in section(card, "Data")
    assert "`resnet18`, from random weights" in section(card, "Model")
    assert "Test accuracy: 10.3%" in section(card, "Scores")
    guarantee = section(card, "Privacy guarantee")
    assert "ε = 8 at δ = 0.0172876, for each user" in guarantee and "may not hold" in guarantee
    assert "zero-out adjacency" in guarantee and "does not cover any test or" in guarantee


def test_a_card_without_privacy_claims_none():
    card = card_of(STORED / "finished" / "film_noiseless")
    assert "NOT private" in card and "ε" not in card


@pytest.mark.parametrize(
    "name", ["film", "film_noiseless", "dp_sgd", "../../format_2/finished/auto"]
)
def test_the_command_gives_the_runs_own_settings(name, tmp_path):
    folder = STORED / "finished" / name
    command, *flags = arguments_of(card_of(folder), tmp_path)
    config = launcher.command(command).parse(flags)[0]
    assert config.output_dir is None and len(flags) < 16
    assert Request(command, config).is_same_run(Request.from_recorded(command, read_config(folder)))
    if privacy := json.loads((folder / "result.json").read_text())["privacy"]:
        assert config.delta == privacy["delta"]


def test_a_card_names_a_method_that_is_gone_and_offers_no_command():
    card = card_of(STORED / "finished" / "least_squares")
    assert "Method: `least_squares`" in card and "no longer has" in section(
        card, "To repeat the run"
    )


@pytest.mark.parametrize(
    "text", ["it's $(touch x) `y` *a* <b>[c](d)", "```", " a ", "a\n```\n# b <i>", "`数"]
)
def test_users_text_stays_text(text, tmp_path):
    card = changed_card({"class_names": [text, "b"]}, dataset_name=text)
    assert f"--dataset_name={text}" in arguments_of(card, tmp_path)
    assert not (tmp_path / "x").exists()
    tokens = MarkdownIt().parse(card)
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text", "code_inline"}
    assert [child.content for child in inline].count(text.replace("\n", "\\n")) == 2
    assert sum(token.type == "heading_open" for token in tokens) == 6


def test_the_noise_seed_is_left_out_even_if_the_folder_holds_it(tmp_path):
    card = changed_card(noise_seed=271828)
    assert "271828" not in card and "is left out" in card
    assert not any("noise_seed" in word for word in arguments_of(card, tmp_path))


@pytest.mark.parametrize("folder", ["half_done/film", "finished/sweep"])
def test_a_folder_without_a_model_is_refused(folder):
    with pytest.raises(InputError, match="not a finished run"):
        card_of(STORED / folder)
