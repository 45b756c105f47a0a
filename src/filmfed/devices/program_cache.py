"""Keeps XLA's compiled programs on disk, so that the same command need not compile them again."""

import os
import platform
from collections.abc import Sequence

from filmfed.devices.cards import Card
from filmfed.files import cache_directory, digest
from filmfed.versions import installed_versions

_FLAG = "--tf_xla_persistent_cache_directory"


def keep_compiled_programs(cards: Sequence[Card]) -> None:
    """Tells XLA where to keep its programs. It must come before TensorFlow looks for devices.

    TensorFlow's own key leaves out the hardware, so each machine and kind of card gets a folder.
    Cards of different kinds in one process would load each other's programs, so they keep none.
    """
    flags = os.environ.get("TF_XLA_FLAGS", "")
    kinds = {str(card) for card in cards}
    if _FLAG in flags or len(kinds) > 1:
        return
    key = digest(platform.node(), *kinds, installed_versions(), os.environ.get("XLA_FLAGS"))
    os.environ["TF_XLA_FLAGS"] = f'{flags} {_FLAG}="{cache_directory("programs") / key}"'
