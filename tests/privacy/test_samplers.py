import itertools

import numpy as np
import pytest

from filmfed.privacy.accounting import epsilon_of
from filmfed.privacy.mechanisms.tree import Tree, sensitivity_squared
from filmfed.privacy.samplers import (
    CyclicSampler,
    FixedSizeSampler,
    GroupedPoissonSampler,
    PoissonSampler,
)
from filmfed.privacy.secret import Secret


def draws(sampler, count):
    secret, taken = Secret(0), np.zeros((count, sampler.population), int)
    for step in range(count):
        np.add.at(taken[step], sampler.sample(secret.generator(step), step), 1)
    return taken


@pytest.mark.parametrize(
    ("kind", "size_variance"), [(PoissonSampler, 20 * 0.2 * 0.8), (FixedSizeSampler, 0)]
)
def test_each_record_is_included_at_the_accounted_rate(kind, size_variance):
    taken = draws(kind(20, 4), 10_000)
    assert taken.max() == 1
    np.testing.assert_allclose(taken.mean(0), 0.2, atol=0.015)
    assert taken.sum(1).var() == pytest.approx(size_variance, rel=0.05)


@pytest.mark.parametrize(
    ("population", "size", "steps"), [(10, 3, 23), (12, 4, 16), (7, 7, 5), (50, 2, 20)]
)
def test_a_cycle_keeps_its_limits_and_costs_no_more_than_tf_privacys_worst_case(
    population, size, steps
):
    from filmfed.bundled import import_tf_privacy

    import_tf_privacy()
    from tensorflow_privacy.privacy.analysis.tree_aggregation_accountant import (
        compute_zcdp_single_tree,
    )

    sampler = CyclicSampler(population, size)
    taken = draws(sampler, steps)
    assert taken.max() == 1
    assert taken.sum(0).max() == sampler.max_participation(steps)
    assert all((np.diff(np.flatnonzero(own)) > sampler.min_separation).all() for own in taken.T)

    nodes = [
        taken[end - width : end].sum(0)
        for width in (1, 2, 4, 8, 16)
        for end in range(width, steps + 1, width)
    ]
    squared = sensitivity_squared(population, size, steps)
    assert squared == np.square(nodes).sum(0).max()
    assert squared <= 2 * compute_zcdp_single_tree(
        1, steps, sampler.max_participation(steps), sampler.min_separation
    )


@pytest.mark.parametrize(("population", "expected"), [(100, 2.306), (25, 5.743)])
def test_dp_ftrl_with_one_participation_and_with_four(population, expected):
    event = Tree().event(CyclicSampler(population, 1), 5, 100)
    assert epsilon_of(event, 1e-5, "rdp") == pytest.approx(expected, abs=1e-3)


def test_the_trees_sensitivity_is_that_of_counting_every_node():
    for population, steps in itertools.product(range(1, 10), (1, 2, 7, 12, 33)):
        for size in range(1, population + 1):
            sampler = CyclicSampler(population, size)
            taken = np.array(
                [np.isin(range(population), sampler.sample(None, t)) for t in range(steps)]
            )
            widths = [2**level for level in range(6)]
            nodes = [taken[end - w : end].sum(0) for w in widths for end in range(w, steps + 1, w)]
            assert sensitivity_squared(population, size, steps) == np.square(nodes).sum(0).max()


def test_a_record_is_sampled_only_in_its_groups_steps_and_at_the_accounted_rate():
    sampler = GroupedPoissonSampler(23, 2, groups=4)
    by_group = draws(sampler, 4000).reshape(-1, 4, 23).mean(0)
    assert (np.count_nonzero(by_group, axis=0) == 1).all()
    assert sampler.rate == 2 / 5
    np.testing.assert_allclose(by_group.max(0), sampler.rate, atol=0.05)
