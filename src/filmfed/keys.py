"""Randomness by name, not by position in a stream, so that one record cannot shift another's."""

import hashlib

import numpy as np
from numpy.typing import ArrayLike


def key_of(content: str | bytes) -> int:
    """Returns a 63-bit hash that is the same in every process and every release."""
    data = content.encode(errors="surrogateescape") if isinstance(content, str) else content
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest(), "little") >> 1


def mix(*parts: ArrayLike) -> np.ndarray:
    """Hashes integers, broadcast against each other, to uniform uint64 keys (SplitMix64)."""
    state = np.zeros(1, np.uint64)
    for part in parts:
        state = (state ^ np.asarray(part).astype(np.uint64)) + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        state ^= state >> np.uint64(31)
    return state


def generator(seed: int, purpose: str, *indices: int) -> np.random.Generator:
    """Returns a public generator. Never use it for noise, or for sampling that is accounted."""
    return np.random.default_rng([seed, key_of(purpose), *indices])
