"""A trained run's model card, in Markdown. Whatever users wrote stands in code, so stays text."""

import os
import re
import shlex
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

from filmfed.privacy.guarantee import statement
from filmfed.runs.release import Release

_WIDTH = 96
_CLASSES_SHOWN = 20
_ADAPTATIONS = {
    "head": "the classifier head alone",
    "film": "the head, and the scales and offsets of the normalization layers (FiLM)",
    "lora": "the head, and low-rank adapters (LoRA)",
    "all": "every weight",
}
_METHOD_FLAGS = {
    "algorithm": "Federated algorithm",
    "method": "Method",
    "client_rule": "Client rule",
    "compression": "Compression",
}
_OF_ROUNDS = ("client_rule", "compression")
_SCORES = {
    "accuracy": "accuracy",
    "macro_ap": "macro average precision",
    "f1": "F1 score",
    "calibration_error": "calibration error",
}


def model_card(release: Release, repeating_flags: Mapping[str, Any] | None) -> str:
    """Returns Markdown on the data, the model, its scores, its guarantee and how to repeat it.

    Args:
      release: All that the card may show.
      repeating_flags: Those of its flags that repeat the run, or None if no command does.
    """
    sentences = [line.strip() for line in statement(release.full_guarantee).splitlines()]
    sections = {
        "Data": _bullets(_data(release)),
        "Model": _bullets(_model(release)),
        "Scores": _bullets(_scores(release)),
        "Privacy guarantee": _quoted(sentences),
        "To repeat the run": "\n\n".join(_repeating(release, repeating_flags)),
    }
    body = "".join(f"\n## {title}\n\n{text}\n" for title, text in sections.items() if text)
    return f"# Model card\n{body}"


def _units(release: Release) -> str:
    return "users" if release.run["command"].startswith("fl-") else "examples"


def _data(release: Release) -> Iterator[str]:
    flags, classes = release.run["flags"], release.model["class_names"]
    source = flags.get("dataset_name")
    yield f"Source: {_code(source) if source else 'a data set that this card does not name'}"
    yield f"Trained on: {release.run['population']:,} {_units(release)}"
    if flags.get("partition", "natural") != "natural":
        yield f"The users are made up, by the partition {_code(flags['partition'])}."
    names = [_code(name) for name in classes[:_CLASSES_SHOWN]]
    if more := len(classes) - len(names):
        names.append(f"and {more:,} more")
    labels = "any number" if release.model["classifier"]["multi_label"] else "one"
    yield f"Classes ({labels} for each example): {', '.join(names)}"


def _model(release: Release) -> Iterator[str]:
    run, flags = release.run, release.run["flags"] | release.run["auto"]
    if run["model_type"] == "features":
        yield "Backbone: none, since the data are feature vectors"
    elif release.model.get("has_own_backbone"):
        yield f"Backbone: {_code(run['model_type'])}, with weights that are not in this release"
    else:
        weights = ", from random weights" if flags.get("random_weights") else ""
        yield f"Backbone: {_code(run['model_type'])}{weights}"
    if flags.get("choose_layer"):
        block, grid = (release.model["backbone"][f"feature_{x}"] for x in ("block", "grid"))
        yield f"Features: stage {block}, pooled to {grid} × {grid}, as chosen by a vote inside ε"
    if size := run["image_size"]:
        yield f"Input: images of {size} × {size} pixels"
    if adaptation := flags.get("adaptation"):
        yield f"Trained: {_ADAPTATIONS.get(adaptation) or _code(adaptation)}"
    for flag, title in _METHOD_FLAGS.items():
        is_idle = flag in _OF_ROUNDS and flags.get("algorithm") == "closed_form"
        if flags.get(flag) not in (None, "none") and not is_idle:
            yield f"{title}: {_code(flags[flag])}"
    yield f"Made by filmfed {_code(run['filmfed'])}"


def _scores(release: Release) -> Iterator[str]:
    for split, scores in release.scores.items():
        noise = ""
        if "standard_error" in scores:
            noise = (
                f" ± {100 * scores['standard_error']:.1f} points. This is a mean over held-out "
                f"{_units(release)}, with noise that protects them. The ± is its standard error."
            )
        for name, words in _SCORES.items():
            if name in scores:
                yield f"{split.capitalize()} {words}: {scores[name]:.1%}{noise}"


def _repeating(release: Release, flags: Mapping[str, Any] | None) -> Iterator[str]:
    run, given = release.run, release.run["flags"]
    if flags is None:
        yield "This version of filmfed no longer has the method that made the model."
        return
    lines = [f"filmfed {_shell_word(run['command'])}"]
    for name, value in flags.items():
        for word in map(_shell_word, _arguments(name, value)):
            if len(lines[-1]) + len(word) < _WIDTH:
                lines[-1] += f" {word}"
            else:
                lines.append(f"  {word}")
    yield _fenced(" \\\n".join(lines), "sh")
    places = {
        "--data_path": not given.get("dataset_name"),
        "--restore_model_path": release.model.get("has_own_backbone"),
        "--public_data_path": given.get("method") == "pate",
    }
    if missing := [f"`{flag}`" for flag, is_needed in places.items() if is_needed]:
        yield f"A release names no paths, so add {' and '.join(missing)}."
    if run["has_own_parts"]:
        yield "The run also had parts that were given from Python."
    if run["was_extended"]:
        yield "The run was extended. This command plans for its whole length from the start."
    if given.get("noise_seed"):
        yield "The run had a `--noise_seed`, which is secret, and is left out."
    if release.guarantee:
        yield "A new run draws new noise, so its weights differ, and it spends its ε again."


def _arguments(name: str, value: Any) -> list[str]:
    if isinstance(value, bool):
        return [f"--{name}" if value else f"--no{name}"]
    return [f"--{name}={item}" for item in (value if isinstance(value, list) else [value])]


def _shell_word(text: str) -> str:
    if text.isprintable():
        return shlex.quote(text)
    # Line breaks and stray bytes would not survive being displayed and copied.
    return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(text)) + "'"


def _bullets(items: Iterator[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def _visible(text: object) -> str:
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def _backticks(text: str, at_least: int) -> str:
    """More than the text has in a row, so that it cannot close them."""
    return "`" * max([at_least, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: object) -> str:
    shown = _visible(text) or " "
    needs_padding = shown.strip() and shown != shown.strip("` ")  # Markdown removes it again.
    ticks, padding = _backticks(shown, 1), " " if needs_padding else ""
    return f"{ticks}{padding}{shown}{padding}{ticks}"


def _fenced(text: str, language: str) -> str:
    fence = _backticks(text, 3)
    return f"{fence}{language}\n{text}\n{fence}"


def _quoted(sentences: list[str]) -> str:
    wrapped = [
        textwrap.fill(_visible(line), _WIDTH, subsequent_indent="  ", break_on_hyphens=False)
        for line in sentences
    ]
    return _fenced("\n".join(wrapped), "text")
