"""Holds the readers that the user has registered, and carries them to other processes.

`DataSettings` sends them along when it is pickled, and a `Reader` takes `DataSettings`. So this
module, which both use, treats a reader as an opaque value.
"""

import pickle
from typing import Any

# By form, a reader's pickle, or the reason why it has none.
Packed = dict[str, bytes | str]

REGISTERED: dict[str, Any] = {}  # Each `Reader` by its form.
UNAVAILABLE: dict[str, str] = {}  # In a worker, why the reader of a form did not arrive.


def pack() -> Packed:
    """Returns the registered readers in a form that `unpack` can restore in another process."""
    import cloudpickle

    packed: Packed = {}
    for form, reader in REGISTERED.items():
        try:
            packed[form] = cloudpickle.dumps(reader)
        except Exception as error:  # Pickling runs the user's own code.
            packed[form] = str(error)
    return packed


def unpack(packed: Packed) -> None:
    """Registers the packed readers that this process lacks, or records why it cannot."""
    for form, content in packed.items():
        if form in REGISTERED:
            continue
        if isinstance(content, str):
            UNAVAILABLE[form] = content
            continue
        try:
            REGISTERED[form] = pickle.loads(content)
        except Exception as error:
            UNAVAILABLE[form] = str(error)
