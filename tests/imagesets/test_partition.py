import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from filmfed.errors import InputError
from filmfed.imagesets.dataset import ArrayImages, Dataset, Split
from filmfed.imagesets.few_shot import draw_examples, draw_keys, draw_shots, hold_out
from filmfed.imagesets.partition import federate, with_test_examples
from filmfed.imagesets.settings import PartitionSettings
from filmfed.imagesets.vectors import ArrayVectors

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)
label_lists = st.lists(st.integers(0, 11), min_size=2, max_size=80)


def split_of(labels, clients=None, coarse=True):
    labels = np.array(labels)
    source = ArrayImages(np.zeros((len(labels), 1, 1, 1), np.uint8))
    return Split.whole(source, labels, clients, labels // 4 if coarse else None)


def federation_of(split, seed=0, **options):
    return federate(Dataset(split, ("a", "b")), PartitionSettings(**options), seed)


@seeded
@given(
    label_lists,
    st.sampled_from(["iid", "dirichlet", "pachinko"]),
    st.sampled_from([1e-6, 0.1, 1e6]),
    st.data(),
)
def test_partitions_lose_and_repeat_nothing(labels, partition, alpha, data):
    count = data.draw(st.integers(1, len(labels)))
    held = data.draw(st.integers(0, count - 1))
    each = data.draw(st.none() | st.integers(1, len(labels) // count))
    federation = federation_of(
        split_of(labels),
        seed=data.draw(st.integers(0, 9)),
        partition=partition,
        num_clients=count,
        examples_per_client=each,
        dirichlet_alpha=alpha,
        validation_clients=held,
    )
    train, clients = federation.train, federation.clients
    rows = [*train.rows, *(federation.validation.rows if held else ())]
    assert len(rows) == len(set(rows)) == (count * each if each else len(labels))
    assert sorted(np.concatenate(clients.positions)) == list(range(len(train)))
    assert len(clients) == count - held and clients.ids.tolist() == sorted(clients.ids)
    assert np.ptp([len(positions) for positions in clients.positions]) <= (0 if each else 1)
    assert train.labels.tolist() == [labels[row] for row in train.rows]
    assert federation.synthetic


@seeded
@given(st.lists(st.sampled_from(["b", "a", "10", "9", "é"]), min_size=1, max_size=30), st.data())
def test_natural_clients_keep_their_examples_in_file_order(owners, data):
    held = data.draw(st.integers(0, len(set(owners)) - 1))
    federation = federation_of(split_of([0] * len(owners), owners), validation_clients=held)
    absent = set(federation.validation.clients) if held else set()
    assert len(absent) == held and not federation.synthetic
    assert federation.clients.ids.tolist() == sorted(set(owners) - absent)
    for name, positions in zip(federation.clients.ids, federation.clients.positions, strict=True):
        expected = [row for row, owner in enumerate(owners) if owner == name]
        assert federation.train.rows[positions].tolist() == expected


def purity(labels, clients):
    """The mean share of a client's commonest label."""
    return np.mean([np.bincount(labels[at]).max() / len(at) for at in clients.positions])


def test_alpha_sets_the_skew():
    split = split_of(np.arange(4000) % 20)

    def skew(partition, alpha, field="labels"):
        made = federation_of(split, partition=partition, num_clients=40, dirichlet_alpha=alpha)
        return purity(getattr(made.train, field), made.clients)

    assert skew("iid", 1) < 0.13 and skew("dirichlet", 1000) < 0.13
    assert 0.3 < skew("dirichlet", 0.1) < 0.6 < skew("dirichlet", 0.001)
    assert skew("pachinko", 0.01, "coarse_labels") > 0.8 and skew("pachinko", 0.01) < 0.45


def test_the_seed_decides_the_partition():
    def owners(seed):
        made = federation_of(split_of(range(12)), seed, partition="iid", examples_per_client=5)
        return made.train.clients.tolist()

    assert owners(0) == owners(0) != owners(1)
    assert sorted(owners(0)) == ["0"] * 4 + ["1"] * 4 + ["2"] * 4


def test_a_client_is_tested_on_by_its_own_id_alone():
    def tested(names, seed=0):
        split = split_of([0] * 2 * len(names), names * 2)
        made = federation_of(split, seed, test_fraction=0.25, validation_clients=3)
        parts = [set(part.clients) for part in (made.train, made.validation, made.test)]
        assert sum(map(len, parts)) == len(set.union(*parts)) == len(names)
        return parts[2]

    names = [f"user{number}" for number in range(400)]
    everyone = tested(names)
    assert 80 < len(everyone) < 120 and tested(names[::-1], seed=1) == everyone
    for count in range(20, 40):
        assert tested(names[:count]) == everyone.intersection(names[:count])


def test_made_up_clients_are_tested_on_whole():
    made = federation_of(split_of([0] * 30), partition="iid", num_clients=10, test_fraction=0.2)
    assert (len(made.clients), len(set(made.test.clients)), len(made.test)) == (8, 2, 6)


def test_an_example_is_tested_on_by_its_own_content_alone():
    def tested(values):
        dataset = Dataset(Split.whole(ArrayVectors(values[:, None]), values % 2), ("a", "b"))
        made = with_test_examples(dataset, 0.25)
        assert sorted([*made.train.rows, *made.test.rows]) == list(range(len(values)))
        return set(values[made.test.rows])

    everything = tested(np.arange(400))
    assert 80 < len(everything) < 120
    for first in range(20):
        assert tested(np.arange(first, 40)) == everything.intersection(range(first, 40))


def test_a_number_of_natural_clients_is_kept_whole():
    federation = federation_of(split_of([0] * 8, list("aabbccdd")), num_clients=3)
    assert [len(positions) for positions in federation.clients.positions] == [2, 2, 2]


@pytest.mark.parametrize(
    ("split", "options", "message"),
    [
        (split_of([0, 1]), {}, "does not say which client"),
        (split_of([0, 1]), {"partition": "iid"}, "needs --num_clients or"),
        (split_of([0, 1]), {"partition": "iid", "num_clients": 3}, "needs 3 training examples"),
        (split_of([[0, 1]]), {"partition": "dirichlet", "num_clients": 1}, "multi-label"),
        (split_of([0], coarse=False), {"partition": "pachinko", "num_clients": 1}, "coarse labels"),
        (split_of([0], ["a"]), {"validation_clients": 1}, "leaves none"),
        (split_of([0], ["a"]), {"test_fraction": 0.999}, "holds out all of the 1 clients"),
        (split_of([0], ["a"]), {"test_fraction": 0.001}, "holds out none"),
        (split_of([0], ["a"]), {"num_clients": 2}, "the data has 1"),
        (split_of([0], ["a"]), {"examples_per_client": 1}, "--max_elements_per_client"),
    ],
)
def test_impossible_partitions_are_refused(split, options, message):
    with pytest.raises(InputError, match=message):
        federation_of(split, **options)


def distinct(count):
    vectors = np.arange(count, dtype="f4")[:, None]
    return Split.whole(ArrayVectors(vectors), np.arange(count) % 3)


def test_shots_are_balanced_and_nested():
    split = distinct(60)
    keys, other_keys = draw_keys(split, seed=1), draw_keys(split, seed=2)
    few, more = (draw_shots(split, "abc", shots, keys) for shots in (2, 5))
    assert np.bincount(few.labels).tolist() == [2, 2, 2]
    assert set(few.rows) < set(more.rows) != set(draw_shots(split, "abc", 5, other_keys).rows)
    assert len(set(draw_examples(split, 7, keys).rows)) == 7


def test_removing_an_example_changes_at_most_one_of_a_draw():
    def draws(split):
        keys = draw_keys(split, seed=0)
        return [
            set(x.rows) for x in (draw_shots(split, "abc", 5, keys), draw_examples(split, 15, keys))
        ]

    whole = distinct(60)
    for row in range(60):
        for before, after in zip(draws(whole), draws(whole.subset(whole.rows != row)), strict=True):
            assert before - after == before & {row} and len(after) == 15


def test_impossible_draws_are_refused():
    with pytest.raises(InputError, match="'dog' has 1 training"):
        draw_shots(split_of([0, 0, 1]), ["cat", "dog"], 2, 0)
    with pytest.raises(InputError, match="multi-label"):
        draw_shots(split_of([[0, 1]]), ["cat", "dog"], 1, 0)
    with pytest.raises(InputError, match="1,000 examples from the 2"):
        draw_examples(split_of([0, 1]), 1000, 0)
    with pytest.raises(InputError, match="at least 2"):
        hold_out(split_of([0]), 0.3, 0)


@seeded
@given(label_lists, st.floats(0, 1), st.booleans())
def test_holding_out_leaves_neither_side_empty(labels, fraction, multi_label):
    kept, held = hold_out(split_of(np.eye(12)[labels] if multi_label else labels), fraction, 0)
    assert len(kept) and len(held)
    assert sorted([*kept.rows, *held.rows]) == list(range(len(labels)))
    if not multi_label and len(kept) >= len(set(labels)):
        assert set(kept.labels) == set(labels)


def test_holding_out_is_stratified():
    _, held = hold_out(split_of([0] * 10 + [1] * 30 + [2] * 60), 0.3, 0)
    assert np.bincount(held.labels).tolist() == [3, 9, 18]
