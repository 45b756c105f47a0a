"""DP-FTRL's noise (Kairouz et al., 2021): a binary tree over rounds, with Honaker's estimates."""

import dataclasses
import functools
import math
from typing import Self

import dp_accounting
import numpy as np

from filmfed.privacy.mechanisms.cyclic import CyclicMechanism
from filmfed.privacy.mechanisms.gaussian import gaussian
from filmfed.privacy.mechanisms.mechanism import NoiseState, Release
from filmfed.privacy.mechanisms.settings import Deployment
from filmfed.privacy.mechanisms.toeplitz import check_length
from filmfed.privacy.samplers import Sampler


@dataclasses.dataclass(frozen=True)
class Tree(CyclicMechanism):
    """Tree aggregation of Gaussian noise. The noise multiplier is that of each node.

    Its state has `tree_nodes`, the noise of each complete subtree, lowest first; `tree_leaves`, the
    rounds that those cover, whose binary digits are their levels; and `tree_released`, the sum of
    the noise of all rounds so far.
    """

    name = "tree"

    @classmethod
    def planned_for(cls, deployment: Deployment) -> Self:
        """Returns the mechanism, whose only field is the seed of the clients' order."""
        return cls(deployment.seed)

    def initial_state(self, size: int) -> NoiseState:
        """Returns a tree without leaves."""
        return {
            "tree_nodes": np.zeros((0, size)),
            "tree_leaves": np.array(0, np.int64),
            "tree_released": np.zeros(size),
        }

    def release(
        self, total: np.ndarray, release: Release, state: NoiseState
    ) -> tuple[np.ndarray, NoiseState]:
        """Adds the change that this round's leaf makes to the noise of the running sum."""
        nodes, leaves = state["tree_nodes"], release.index + 1
        if state["tree_leaves"] < leaves:  # A restored tree may have this leaf already.
            nodes = _with_another_leaf(nodes, release)
        levels = np.array([level for level in range(63) if leaves >> level & 1])
        running_noise = _node_variance(levels) @ nodes
        return total + (running_noise - state["tree_released"]), {
            "tree_nodes": nodes,
            "tree_leaves": np.array(leaves, np.int64),
            "tree_released": running_noise,
        }

    def event(self, sampler: Sampler, noise_multiplier: float, steps: int) -> dp_accounting.DpEvent:
        """Returns the one Gaussian mechanism that all nodes of the tree make together."""
        check_length(steps)
        squared = sensitivity_squared(sampler.population, int(sampler.size), steps)
        return gaussian(noise_multiplier / math.sqrt(squared))

    def state_bytes(self, size: int, steps: int) -> int:
        """Returns the bytes of one node for each level, and of the released noise."""
        return 8 * size * (steps.bit_length() + 1)

    def prefix_sum_error(self, sampler: Sampler, noise_multiplier: float, steps: int) -> float:
        """Returns the error of the running sum, from the variances of the nodes that cover it."""
        rounds, levels = np.arange(1, steps + 1), range(steps.bit_length())
        variance = sum(np.mean(rounds >> level & 1) * _node_variance(level) for level in levels)
        return noise_multiplier * math.sqrt(variance)


def _node_variance(level: np.ndarray | int) -> np.ndarray:
    """Returns the variance of a node's estimate, which is also the weight of its stored noise."""
    return 1 / (2 - np.power(0.5, level))


def _with_another_leaf(nodes: np.ndarray, release: Release) -> np.ndarray:
    def noise() -> np.ndarray:
        return release.noise_multiplier * release.clip * release.normal(nodes.shape[1])

    level, node = 0, noise()
    while release.index >> level & 1:  # The new node completes a pair, whose parent replaces it.
        node = noise() + (nodes[level] + node) / 2
        level += 1
    return np.concatenate([node[None], nodes[level:]])


@functools.cache
def sensitivity_squared(population: int, size: int, steps: int) -> int:
    """Returns the tree's squared sensitivity, when `size` of `population` take part cyclically.

    That is the most, over records, of the sum over nodes of (its participations under the node)².
    TF Privacy searches every schedule within the two limits for this, which is far too slow at wide
    separations. The schedule here is known. The steps under a node pass over all records some whole
    number of times, and then over an arc of the cycle, whose records take part once more.
    """
    total = 0
    places, changes = [], []
    for level in range(steps.bit_length()):
        nodes = steps >> level
        passes, arc = divmod(size << level, population)
        starts = np.arange(nodes) * arc % population
        extra = (passes + 1) ** 2 - passes**2
        # `total` is that of the last record, and the changes lead on from it round the cycle.
        total += nodes * passes**2 + extra * int(np.sum(starts + arc >= population))
        places += [starts, (starts + arc) % population]
        changes += [np.full(nodes, extra), np.full(nodes, -extra)]
    place, change = np.concatenate(places), np.concatenate(changes)
    return total + int(np.cumsum(change[np.lexsort((change, place))]).max())
