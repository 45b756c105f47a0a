"""The randomness that the guarantee rests on. It lives in memory and is never stored."""

import hashlib
import secrets

import numpy as np


class Secret:
    """Independent streams by name, from the operating system's entropy or from `noise_seed`."""

    def __init__(self, noise_seed: int | None = None) -> None:
        self.is_seeded = noise_seed is not None
        self._root = str(noise_seed).encode() if self.is_seeded else secrets.token_bytes(32)

    def _bytes(self, name: tuple[str | int, ...]) -> bytes:
        label = "/".join(map(str, name)).encode()
        return hashlib.sha256(self._root + b"/" + label).digest()

    def branch(self, *name: str | int) -> "Secret":
        """A secret that shares no stream with this one."""
        child = Secret()
        child.is_seeded, child._root = self.is_seeded, self._bytes(name)
        return child

    def generator(self, *name: str | int) -> np.random.Generator:
        return np.random.default_rng(int.from_bytes(self._bytes(name), "little"))

    def key(self, *name: str | int) -> np.ndarray:
        """A seed for TensorFlow's stateless generators, with room above it for counters."""
        return np.frombuffer(self._bytes(name)[:16], np.int64) >> 2
