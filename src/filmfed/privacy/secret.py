"""The randomness that the guarantee rests on. It lives in memory and is never stored."""

import hashlib
import secrets

import numpy as np
import randomgen

from filmfed.privacy.gaussian_noise import standard_normal
from filmfed.threads import core_count, map_ahead

_NUMBERS_A_BLOCK = 2**20


class Secret:
    """A family of named AES-CTR streams, keyed by the operating system or by `noise_seed`."""

    def __init__(self, noise_seed: int | None = None) -> None:
        self.is_seeded = noise_seed is not None
        self._root = str(noise_seed).encode() if self.is_seeded else secrets.token_bytes(32)

    def _bytes(self, name: tuple[str | int, ...]) -> bytes:
        label = "/".join(map(str, name)).encode()
        return hashlib.sha256(self._root + b"/" + label).digest()

    def branch(self, *name: str | int) -> "Secret":
        """Returns the secret of this name, which shares no stream with its parent."""
        child = Secret()
        child.is_seeded, child._root = self.is_seeded, self._bytes(name)
        return child

    def noise_seed(self) -> bytes:
        """Returns the bytes that `for_noise` needs, which are empty unless there is a seed."""
        return self._root if self.is_seeded else b""

    @classmethod
    def for_noise(cls, noise_seed: bytes) -> "Secret":
        """Returns the secret whose `noise_seed` this is, or a fresh one for empty bytes."""
        secret = cls()
        if noise_seed:
            secret.is_seeded, secret._root = True, noise_seed
        return secret

    def generator(self, *name: str | int) -> np.random.Generator:
        """Returns the stream of this name, for sampling.

        One name always gives the same stream, so noise that is drawn from it could repeat.
        """
        key = int.from_bytes(self._bytes(name)[:16], "little")
        return np.random.Generator(randomgen.AESCounter(key=key))

    def normal(self, *name: str | int, size: int) -> np.ndarray:
        """Returns [size] standard Gaussian numbers in float64.

        With a seed, `name` determines them. Without one, every call has a new key.
        """
        source = self.branch(*name) if self.is_seeded else Secret()
        noise = np.empty(size)
        starts = range(0, size, _NUMBERS_A_BLOCK)

        def fill(start: int) -> None:
            standard_normal(source.generator(start), noise[start : start + _NUMBERS_A_BLOCK])

        for _ in map_ahead(fill, starts, core_count() if len(starts) > 1 else 0):
            pass
        return noise
