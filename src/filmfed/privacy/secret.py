"""The randomness that the guarantee rests on. It lives in memory and is never stored."""

import hashlib
import secrets

import numpy as np
import randomgen

from filmfed.privacy.gaussian_noise import standard_normal
from filmfed.threads import core_count, map_ahead

_NUMBERS_A_BLOCK = 2**20


class Secret:
    """AES-CTR streams by name, keyed by the operating system or by `noise_seed`."""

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

    def noise_seed(self) -> bytes:
        """All that `for_noise` needs, so that a graph can carry it. Empty without a seed."""
        return self._root if self.is_seeded else b""

    @classmethod
    def for_noise(cls, noise_seed: bytes) -> "Secret":
        secret = cls()
        if noise_seed:
            secret.is_seeded, secret._root = True, noise_seed
        return secret

    def generator(self, *name: str | int) -> np.random.Generator:
        """For sampling. One name always gives the same stream, so never draw noise from it."""
        key = int.from_bytes(self._bytes(name)[:16], "little")
        return np.random.Generator(randomgen.AESCounter(key=key))

    def normal(self, *name: str | int, size: int) -> np.ndarray:
        """Standard Gaussian noise in float64. Without a seed, every call has a new key."""
        source = self.branch(*name) if self.is_seeded else Secret()
        noise = np.empty(size)
        starts = range(0, size, _NUMBERS_A_BLOCK)

        def fill(start: int) -> None:
            standard_normal(source.generator(start), noise[start : start + _NUMBERS_A_BLOCK])

        for _ in map_ahead(fill, starts, core_count() if len(starts) > 1 else 0):
            pass
        return noise
