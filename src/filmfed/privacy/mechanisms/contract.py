"""Checks a user's own mechanism before anything is trained."""

import math

import dp_accounting
import numpy as np

from filmfed.errors import InputError
from filmfed.privacy.mechanisms.mechanism import Mechanism, NoiseState, Release
from filmfed.privacy.samplers import Sampler
from filmfed.privacy.secret import Secret


def check_mechanism(mechanism: Mechanism, population: int, sample_size: float, size: int) -> None:
    """Raises an `InputError` if the mechanism's methods return results of the wrong form.

    It tries them on this population and sample size, with vectors of `size` numbers. That the event
    describes the noise is for the mechanism's author to prove.
    """
    sampler = mechanism.sampler(population, sample_size)
    if not isinstance(sampler, Sampler):
        raise InputError("Its `sampler` must return a `privacy.Sampler`.")
    sample = np.asarray(sampler.sample(Secret().generator("check"), 0))
    if not np.array_equal(sample, np.intersect1d(sample, np.arange(population))):
        raise InputError("Its sampler must draw sorted indices of the population, each once.")
    if not isinstance(mechanism.event(sampler, 1.0, 1), dp_accounting.DpEvent):
        raise InputError("Its `event` must return a `dp_accounting.DpEvent`.")

    state = mechanism.initial_state(size)
    total = np.zeros(_summed_size(mechanism, size), np.float32)
    outputs = []
    for _ in range(2):
        release = Release(0, 1.0, 1.0, math.ceil(sample_size), Secret())
        returned = mechanism.release(total.copy(), release, dict(state))
        if not isinstance(returned, tuple) or len(returned) != 2:
            raise InputError("Its `release` must return the noised sum and the next state.")
        noised, after = returned
        if np.shape(noised) != (size,) or not np.isfinite(noised).all():
            raise InputError(f"Its `release` must return a finite vector of {size} numbers.")
        if _form_of(after) != _form_of(state):
            raise InputError("Its `release` must return a state with the arrays of the first one.")
        outputs.append(noised)
    if np.array_equal(outputs[0], outputs[1]):
        raise InputError(
            "Its `release` gave the same result twice, so it adds no fresh noise. "
            "Draw from `release.normal` or `release.generator`."
        )


def _form_of(state: NoiseState) -> dict[str, object]:
    return {name: (np.asarray(x).dtype, np.shape(x)[1:]) for name, x in state.items()}


def _summed_size(mechanism: Mechanism, size: int) -> int:
    if not mechanism.changes_messages:
        return size
    from filmfed.privacy.mechanisms.queries import summand_spec

    return summand_spec(mechanism, size, 1.0).shape[0]
