import shutil

import numpy as np
import pytest

from filmfed import fl
from filmfed.imagesets import from_arrays
from filmfed.reports.pooling import contenders, pool
from filmfed.reports.recipes import recipes
from filmfed.reports.runs import read_runs
from tests.fl import small
from tests.reports.folders import guarantee, pooled, write_run


def test_seeds_pool_with_students_interval(tmp_path):
    for seed, test in enumerate([0.4, 0.5, 0.6]):
        write_run(tmp_path / str(seed), seed=seed, test=test, workers=seed)
    (row,) = pooled(tmp_path).itertuples()
    assert (row.seeds, row.test) == (3, pytest.approx(0.5))
    assert row.test_interval == pytest.approx(4.3027 * 0.1 / 3**0.5, rel=1e-4)


def test_runs_from_before_a_flag_existed_pool_with_those_that_leave_it_alone(tmp_path):
    write_run(tmp_path / "old", epsilon=1, history={"first_release": True})
    later = {"compile": "always", "tf32": True, "pixel_max": None, "task": None, "classes": None}
    write_run(tmp_path / "new", epsilon=1, seed=1, **later)
    assert pooled(tmp_path).seeds.tolist() == [2]


@pytest.mark.parametrize(
    "other",
    [
        {"client_learning_rate": 0.2},
        {"a_flag_of_a_later_version": True},
        {"data_path": "other/toy.npz"},
        {"resolved": {"population": 7}},
        {"resolved": {"test_labels": "others"}},
        {"privacy": guarantee(11.0)},  # As when a finished run was extended.
    ],
)
def test_runs_that_differ_in_more_than_the_seed_do_not_pool(tmp_path, other):
    flags = {"epsilon": 8, "client_learning_rate": 0.1, "data_path": "toy.npz"}
    flags["resolved"] = {"test_labels": "these"}
    write_run(tmp_path / "a", **flags)
    write_run(tmp_path / "b", seed=1, **(flags | other))
    assert list(pooled(tmp_path).seeds) == [1, 1]


@pytest.mark.parametrize(
    "flags",
    [
        [{"parts": {"client_rule": name}} for name in "ab"],
        [{"restore_model_path": name} for name in "ab"],
        [{"data_path": f"{name}/photos"} for name in "ab"],
    ],
)
def test_private_runs_on_other_files_or_parts_stay_apart_without_their_names(tmp_path, flags):
    for seed, own in enumerate(flags):
        write_run(tmp_path / str(seed), seed=seed, epsilon=1, dataset_name=None, **own)
    assert pooled(tmp_path).seeds.tolist() == [1, 1]


def test_a_pool_states_the_largest_epsilon_of_its_runs(tmp_path):
    for seed, epsilon in enumerate([7.99, 7.995, 7.98]):
        write_run(tmp_path / str(seed), seed=seed, epsilon=8, privacy=guarantee(epsilon))
    assert list(pooled(tmp_path).epsilon) == [7.995]


def test_a_copied_or_linked_folder_counts_once(tmp_path):
    shutil.copytree(write_run(tmp_path / "a"), tmp_path / "b")
    (tmp_path / "loop").symlink_to(tmp_path)
    found = read_runs([str(tmp_path), str(tmp_path / "a")])
    runs, problems = found.runs, found.problems
    assert list(pool(runs, problems).seeds) == [1]
    assert list(problems) == [tmp_path / "b"]


def test_the_best_variant_is_chosen_on_validation_and_never_on_test(tmp_path):
    write_run(tmp_path / "a", client_learning_rate=1, validation=0.3, test=0.9)
    write_run(tmp_path / "b", client_learning_rate=2, validation=0.4, test=0.1)
    assert list(contenders(pooled(tmp_path), "fl-train").test) == [0.1]


@pytest.mark.parametrize("other", [{}, {"validation": 0.9, "privacy": guarantee(1.0, delta=0.1)}])
def test_variants_without_a_fair_comparison_all_stay(tmp_path, other):
    write_run(tmp_path / "a", epsilon=1, client_learning_rate=1, validation=0.3)
    write_run(tmp_path / "b", epsilon=1, client_learning_rate=2, **other)
    kept = contenders(pooled(tmp_path), "fl-train")
    assert list(kept.method) == [f"fedadam (client_learning_rate={rate})" for rate in (1.0, 2.0)]


@pytest.mark.parametrize("other", [{"num_clients": 9}, {"restore_model_path": "mine"}])
def test_other_data_or_weights_are_not_rivals(tmp_path, other):
    write_run(tmp_path / "a", validation=0.3)
    write_run(tmp_path / "b", validation=0.4, **other)
    assert list(pooled(tmp_path).choice) == ["only", "only"]


def test_weights_that_changed_in_place_stay_apart_and_those_that_a_seed_drew_pool(tmp_path):
    for seed, digest in enumerate("aba"):
        flags = {"seed": seed, "resolved": {"backbone": digest}, "validation": 0.1 + seed / 10}
        write_run(tmp_path / "file" / str(seed), restore_model_path="mine", **flags)
        write_run(tmp_path / "drawn" / str(seed), random_weights=True, **flags)
    settings = pooled(tmp_path / "file")
    assert (settings.seeds.tolist(), set(settings.choice)) == ([2, 1], {"only"})
    assert settings.backbone_words[1].endswith("(weights version 2)")
    assert pooled(tmp_path / "drawn").seeds.tolist() == [3]


def test_variants_are_compared_on_the_seeds_that_all_of_them_ran(tmp_path):
    write_run(tmp_path / "lost", client_learning_rate=1, validation=0.5)
    for seed, validation in enumerate([0.6, 0.1]):
        write_run(tmp_path / str(seed), client_learning_rate=2, seed=seed, validation=validation)
    assert contenders(pooled(tmp_path), "fl-train").seeds.tolist() == [2]


def test_a_recipe_has_one_name_at_every_epsilon(tmp_path):
    for epsilon, algorithm in ((1, "closed_form"), (8, "fedavgm")):
        chosen = {"auto": {"algorithm": algorithm}}
        write_run(tmp_path / algorithm, epsilon=epsilon, algorithm="auto", resolved=chosen)
    for epsilon, rate in ((1, 1), (1, 2), (8, 1), ("inf", 1)):
        write_run(tmp_path / f"{epsilon},{rate}", epsilon=epsilon, client_learning_rate=rate)
    lines = recipes(pooled(tmp_path), "fl-train").groupby("method_words")["level"].agg(list)
    assert lines.to_dict() == {
        "auto": [1, 8],
        "FedAdam (client learning rate 1.0)": [1, 8, np.inf],
        "FedAdam (client learning rate 2.0)": [1],
    }


def test_no_attack_is_hidden_because_its_models_score_lower(tmp_path):
    for rate in (1, 2):
        write_run(tmp_path / str(rate), "attack", learning_rate=rate, validation=0.1 * rate)
    assert len(contenders(pooled(tmp_path), "attack")) == 2


def test_runs_on_other_labels_stay_apart_and_seeds_that_draw_other_users_pool(tmp_path):
    arrays = small.vector_arrays()
    relabelled = arrays | {"y_train": np.roll(arrays["y_train"], 1)}
    quick = {"algorithm": "closed_form", "refinement_steps": 0}
    for seed, data in enumerate([arrays, relabelled, arrays]):
        config = small.config(tmp_path / str(seed), num_clients=6, seed=seed, **quick)
        fl.train(config, from_arrays(data))
    settings = pooled(tmp_path)
    assert settings.seeds.tolist() == [2, 1]
    assert settings.dataset_words[1] == "own data (data version 2)"
    assert settings.choice.tolist() == ["only", "only"]


@pytest.mark.parametrize(("flags", "seeds"), [({}, [1, 1]), ({"num_clients": 9}, [2])])
def test_older_runs_are_told_apart_only_by_digests_that_no_seed_affects(tmp_path, flags, seeds):
    for seed, digest in enumerate("ab"):
        write_run(tmp_path / digest, seed=seed, resolved={"training_examples": digest}, **flags)
    assert pooled(tmp_path).seeds.tolist() == seeds
