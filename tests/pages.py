"""Finds the manual's pages, and the code and commands in them."""

import re
import shlex
from pathlib import Path

from filmfed.flags import launcher

ROOT = Path(__file__).parents[1]
MANUAL = sorted((ROOT / "docs").glob("*.md"))
TUTORIALS = sorted((ROOT / "docs" / "tutorials").glob("*.md"))


def blocks(page, languages):
    """Returns the language and the text of each fenced block."""
    return re.findall(rf"^```({languages})\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def lines_of_words(block):
    return [shlex.split(line, comments=True) for line in block.replace("\\\n", " ").splitlines()]


def commands(block):
    """Returns the arguments of each filmfed command in a block."""
    lines = block.replace("\\\n", " ").splitlines()
    own = "\n".join(line for line in lines if line.startswith(("./run ", "filmfed ")))
    return [words[1:] for words in lines_of_words(own) if words[1] in launcher.COMMANDS]
