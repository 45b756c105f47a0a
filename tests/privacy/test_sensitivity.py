"""One added record moves what a run releases by no more than the run accounts for.

Tracing makes each case take seconds. For a longer search, set FILMFED_SENSITIVITY_CASES.
"""

import dataclasses
import os
import tempfile
from pathlib import Path

import hypothesis
import numpy as np
import pytest
from hypothesis import given

from filmfed import centralized, fl
from filmfed.errors import InputError
from tests.models import saved_models
from tests.models.tiny_backbones import COLOURS
from tests.privacy import neighbours
from tests.privacy.cases import CANNOT_MATTER, DRAWN, Case, cases
from tests.privacy.releases import Releases, moves, recording

COMMANDS = {
    "fl-train": (fl.train, fl.FederatedConfig),
    "fl-audit": (fl.audit, fl.AuditConfig),
    "fl-sweep": (fl.sweep, fl.FederatedSweepConfig),
    "train": (centralized.train, centralized.TrainConfig),
    "probe": (centralized.probe, centralized.ProbeConfig),
}
REPEATERS = {
    centralized.SweepConfig: "train",
    centralized.AttackConfig: "train",
}
# Each flag, at a value that suits the data with any of the records.
FACTS = {"encoding": "cp1252", "pixel_max": 256, "task": "multi_label", "classes": "0,1,2,3"}
DRAWS = ("num_clients", "examples_per_class", "num_examples")
CANARIES = 4
ROUNDING = 1e-3

AUGMENTED = {"model_type": "pixels", "augment": True}
COUPLED_HUB = {"model_type": "hub with batch norm", "physical_batch_size": 3}
LOCAL_STEPS = {"client_batch_size": 1, "validation_clients": 2, "compile": "always"}
CLOSED_FORM = {"method": "closed_form", "refinement_steps": 0}
VOTE = {"model_type": "resnet18", "choose_layer": True, "feature_block": 2, "refinement_steps": 0}
NAMES = COLOURS | {"refinement_steps": 3}
FILM = {"model_type": "resnet18", "adaptation": "film", "feature_grid": 2, "augment": True}


def federated_case(record, **settings):
    return Case("fl-train", "vectors", record, "start", settings)


CHOSEN = {
    "film": Case("train", "uint8", "ordinary", "start", FILM),
    "search": Case("train", "uint8", "extreme", "middle", AUGMENTED | {"charge_tuning": True}),
    "views": Case("probe", "folders", "ordinary", "start", AUGMENTED | {"cached_views": 0}),
    "encoding": Case("fl-train", "manifest", "another encoding", "start", AUGMENTED | LOCAL_STEPS),
    "pixel range": Case("train", "uint16", "a pixel of 256", "end", {"method": "prototypes"}),
    "two labels": Case("train", "manifest", "two labels", "end", {}),
    "new class": Case("train", "vectors", "a new class", "middle", CLOSED_FORM),
    "drawn users": federated_case("ordinary", num_clients=6),
    "drawn examples": Case("train", "vectors", "ordinary", "start", {"num_examples": 6}),
    "pate": Case("probe", "vectors", "extreme", "start", {"method": "pate"}),
    "statistics": Case("probe", "vectors", "ordinary", "start", {"private_normalization": True}),
    "batch norm": Case("train", "uint8", "extreme", "start", COUPLED_HUB),
    "blt": federated_case("extreme", mechanism="blt", client_rule="scaffold", client_momentum=0.5),
    "banded": federated_case("ordinary", mechanism="banded", compression="project"),
    "tree": federated_case(
        "ordinary", mechanism="tree", compression="quantize", client_dropout=0.5
    ),
    "distributed": federated_case("ordinary", mechanism="distributed", client_rule="scaffold"),
    "dropout": federated_case("extreme", mechanism="distributed", client_dropout=0.5),
    "local": federated_case("ordinary", mechanism="local", compression="top_k"),
    "closed form": federated_case("ordinary", algorithm="closed_form", refinement_steps=1),
    "refined": Case("train", "vectors", "extreme", "middle", CLOSED_FORM | {"refinement_steps": 1}),
    "users' vote": Case(
        "fl-train", "uint8", "ordinary", "end", VOTE | {"algorithm": "closed_form"}
    ),
    "groups' vote": Case("train", "uint8", "ordinary", "start", VOTE | CLOSED_FORM),
    "users' names": Case(
        "fl-train", "folders", "ordinary", "end", NAMES | {"algorithm": "closed_form"}
    ),
    "examples' names": Case("train", "uint8", "extreme", "end", CLOSED_FORM | NAMES),
    "federated search": Case("fl-sweep", "vectors", "ordinary", "start", {"charge_tuning": True}),
}


@pytest.mark.parametrize("name", CHOSEN)
def test_one_record_moves_each_release_by_at_most_its_sensitivity(name, monkeypatch):
    monkeypatch.setattr("filmfed.training.task.are_telling", lambda _: True)  # They are digits.
    assert_bounded(CHOSEN[name])


@hypothesis.seed(0)
@hypothesis.settings(
    max_examples=int(os.environ.get("FILMFED_SENSITIVITY_CASES", 6)),
    derandomize=True,
    database=None,
    deadline=None,
    phases=[hypothesis.Phase.generate],  # Shrinking would take hours.
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
@given(cases())
def test_the_bound_holds_under_drawn_settings(case):
    assert_bounded(case)


def assert_bounded(case):
    """Runs the case with and without its record, and compares each pair of releases."""
    users = case.command.startswith("fl")
    smaller = neighbours.base(users)
    larger = neighbours.with_record(smaller, users, case.record, case.place, case.form)
    try:
        first, facts = run(case, larger)
    except InputError as refusal:
        if "depends on the rest of its batch" in str(refusal):
            assert case.settings["model_type"] == "hub with batch norm"
            return
        case = with_facts(case, [flag for flag in FACTS if f"--{flag}" in str(refusal)], refusal)
        first, facts = run(case, larger)

    if facts["draws"]:
        assert (
            case.settings.get("partition", "natural") != "natural"
            or case.settings["mechanism"] == "banded"
        )
        return

    second, others = run(case, smaller, first)
    if any(case.settings.get(flag) for flag in DRAWS):
        # The record takes the place of another, which the ε of the whole data accounts for.
        if facts == others:
            assert moves(first, second).max() <= 2 + ROUNDING
        return
    assert facts.pop("population") == others.pop("population") + 1
    if facts != others:
        # The scale and the loss never change without a word. The classes are named.
        assert {name for name in facts if facts[name] != others[name]} == {"class_names"}
        second, others = run(with_facts(case, ["classes"], facts), smaller, first)
        assert others["class_names"] == facts["class_names"]
    moved = moves(first, second)
    assert moved.max() <= 1 + ROUNDING, moved
    if case.record == "ordinary" and case.settings.get("method") != "pate":
        assert moved.max() > 0.01, "The record was not seen, so the bound shows nothing."


def with_facts(case, flags, why):
    assert flags and case.record in neighbours.GUESSES, why
    given = {flag: FACTS[flag] for flag in flags}
    if "pixel_max" in given and case.form == "unit floats":
        given["pixel_max"] /= 255
    return dataclasses.replace(case, settings=case.settings | given)


def run(case, examples, earlier=()):
    """The run's releases and its public facts. Everyone takes part in both of its steps."""
    command, config_class = COMMANDS[case.command]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        dataset, path = neighbours.stored(examples, case.form, folder / "data", case.settings)
        settings = {
            "data_path": path,
            "output_dir": folder / "run",
            "noise_multiplier": 0.01,
            "noise_seed": 0,
            "benchmark": True,  # Its classes have too few records for private data.
            "accountant": "rdp",
            "l2_norm_clip": 0.01,
            "adaptation": "head",
            "model_type": "pixels",
            "image_size": neighbours.SIDE,
        } | case.settings
        complete = federated if case.command.startswith("fl") else centrally
        size = records = complete(settings, case, examples, folder)
        if settings["model_type"] == "resnet18":
            settings = {"random_weights": True, "width": 4, "feature_block": 1} | settings
        elif settings["model_type"].startswith("hub"):
            model = saved_models.Pooler if settings["model_type"] == "hub" else saved_models.Normed
            settings |= saved_models.hub_settings(model(), folder / "hub")
        if settings.get("charge_tuning"):
            settings["tune_trials"] = 2
        if case.command == "fl-audit" or settings.get("audit"):
            settings |= {"canaries": CANARIES, "guesses": 2}
        if case.command == "fl-audit":
            size += CANARIES
        releases = Releases(size * (1 - settings.get("client_dropout", 0)), records, earlier)
        with recording(releases):
            result = command(config_class(**settings), dataset)
    return releases, result["privacy"]["public_facts"]


def federated(settings, case, examples, folder):
    if settings.get("partition", "natural") != "natural":
        settings["num_clients"] = 6
    users = settings.get("num_clients") or len({example.client for example in examples})
    users -= settings.get("validation_clients", 0)
    settings |= {"total_rounds": 2, "clients_per_round": users, "server_learning_rate": 1.0}
    settings.setdefault("target_unclipped_quantile", 0.0)
    if settings.get("algorithm") == "fedprox":
        settings["proximal_strength"] = 0.1
    if settings.get("mechanism") == "distributed":
        settings["min_honest_clients"] = 1
    if settings.get("closed_form_start"):
        settings |= {"noise_multiplier": None, "epsilon": 5000}
    return users


def centrally(settings, case, examples, folder):
    settings |= {"epochs": 2, "learning_rate": 0.02}
    if case.command == "probe":
        settings |= {"hidden_units": 8, "statistics_noise": 1e-6}
    if settings.get("method") == "dp_sgld":
        settings |= {"learning_rate": None, "noise_multiplier": 1000.0}
    if settings.get("method") == "pate":
        rng = np.random.default_rng(2)
        public = np.stack([neighbours.blotches(rng) for _ in range(12)])
        np.save(folder / "public", neighbours.ARRAYS.get(case.form, np.uint8)(public))
        settings |= {"public_data_path": folder / "public.npy", "teacher_steps": 3}
        settings.setdefault("num_teachers", 3)
    shots = (settings.get("examples_per_class") or 0) * len({each.label for each in examples})
    return shots or settings.get("num_examples") or len(examples)


@pytest.mark.parametrize(
    ("config_class", "command"),
    [*((config, command) for command, (_, config) in COMMANDS.items()), *REPEATERS.items()],
)
def test_every_setting_is_drawn_or_cannot_matter(config_class, command):
    excused = " ".join(CANNOT_MATTER.values()).split()
    names = {field.name for field in dataclasses.fields(config_class)}
    assert not names - {*DRAWN[command], *excused}, "Draw these in cases.py, or give a reason."
    assert not set(DRAWN[command]).intersection(excused)
