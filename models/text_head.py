"""A head from the names of the classes alone. They are public, so it costs no ε."""

import pkgutil
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from filmfed.models.catalog import BACKBONES, BackboneSettings

if TYPE_CHECKING:  # It imports TensorFlow, which is too slow for --help.
    from filmfed.models.weights import Weights

_BETWEEN_WORDS = re.compile(r"_|(?<=[a-z])(?=[A-Z][a-z])")
_WORD = re.compile(r"[^\W\d_]{2,}|[^\W\x00-\x7f]")  # In some scripts, one character is a word.


def in_words(name: str) -> str:
    """Returns a class's name as a caption would have it: "SeaLake" and "sea_lake" have a space."""
    return " ".join(_BETWEEN_WORDS.sub(" ", name).split())


def are_telling(names: Sequence[str]) -> bool:
    """Returns whether most names have words of their own, unlike "7", "B" and "class_7"."""
    words = {tuple(_WORD.findall(name.lower())) for name in names} - {()}
    return 2 * len(words) > len(names)


def text_head(backbone: BackboneSettings, names: Sequence[str], prompt: str) -> "Weights":
    """Returns the "kernel", [features, classes], and "bias" of a head on features of norm 1.

    Args:
      backbone: A model that has a text encoder.
      names: Those of the classes.
      prompt: A sentence in which "{}" stands for a name.
    """
    encoder = pkgutil.resolve_name(str(BACKBONES[backbone.model_type].text_encoder))
    return encoder(backbone, [prompt.replace("{}", in_words(name)) for name in names])
