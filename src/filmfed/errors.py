"""The one error that means "the user can mend this"."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A mistake in the user's settings or files. The message names the cause and the remedy."""


def suggestion(word: str, known: Iterable[str], prefix: str = "") -> str:
    """Returns " Did you mean ...?" for the nearest known word, or nothing if none is near."""
    nearest = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {prefix}{nearest[0]}?" if nearest else ""
