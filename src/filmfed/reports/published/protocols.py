"""Which published figures a setting may stand beside, and what still differs.

Each function takes a row of pooled settings and a paper's figures, and yields the comparable
figures with their differences in words.
"""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import pandas as pd

from filmfed.reports.runs import Run

Matches = Iterator[tuple[Any, list[str]]]
_SAME_DATA = {"fed_cifar100": "cifar100", "femnist": "emnist"}
# What the few-shot paper calls ViT-B, by the command that repeats its experiment.
_VIT_B = {"fl-train": "vitb16_prelogits", "train": "vitb16_augreg", "attack": "vitb16_augreg"}
_SAME_NETWORK = {"small_rn18": "resnet18", "resnet50_in1k": "resnet50"}
_TOLERANCE = 0.01
_UNSOUND = {
    "dp_dfa": "no target: the authors' code adds no noise to the output layer",
    "dp_sgld": "no target: the authors' code reports ε one epoch short",
}


@dataclasses.dataclass(frozen=True)
class _Federated:
    """Holds a published experiment. `noise` is the multiplier of its simulated cohort."""

    population: int
    simulated_cohort: int
    noise: float
    flags: dict[str, Any]


def _schedule(rounds: int, cohort: int, epochs: int, batch: int) -> dict[str, Any]:
    return {
        "algorithm": "fedadam",
        "closed_form_start": 0,
        "total_rounds": rounds,
        "clients_per_round": cohort,
        "client_epochs_per_round": epochs,
        "client_batch_size": batch,
        "partition": "natural",
        "image_size": 224,
        "augment": True,
    }


_FEDERATED = {
    "flair": _Federated(41131, 5000, 53.49, _schedule(5000, 200, 2, 16)),
    "cifar100": _Federated(500, 100, 5.266, _schedule(500, 20, 5, 100)),
    "emnist": _Federated(3400, 100, 2.329, _schedule(500, 20, 5, 100)),
}


def _close(ours: float, theirs: float) -> bool:
    return math.isclose(ours, theirs, rel_tol=_TOLERANCE)


def _unlike(run: Run, **theirs: Any) -> list[str]:
    ours = {**run.settings, "population": run.population}
    return [
        f"{name} {ours[name]} (paper: {value})"
        for name, value in theirs.items()
        if ours.get(name) not in (None, value)
    ]


def _unlike_accounting(run: Run, delta: float) -> list[str]:
    if run.guarantee is None:
        return []
    ours = run.guarantee
    unlike = [] if _close(ours.delta, delta) else [f"δ {ours.delta:.3g} (paper: {delta:.3g})"]
    return unlike + ([] if ours.accountant == "rdp" else ["PLD accountant (paper: RDP)"])


def _on_the_same_task(figures: pd.DataFrame, run: Run) -> pd.DataFrame:
    changes = ("binary_label", "use_fine_grained_labels", "random_weights")
    is_same = not any(run.settings.get(name) for name in changes)
    return figures[(figures.dataset == _SAME_DATA.get(run.dataset, run.dataset)) & is_same]


def _few_shot_figures(row: Any, figures: pd.DataFrame) -> Matches:
    """Those of the same command, task, backbone, adaptation and shots."""
    run = row.runs[0]
    figures = _on_the_same_task(figures, run)
    if run.command != "attack":  # Attacks were published for one backbone only.
        ours = run.settings["model_type"]
        figures = figures[figures.model_type == ("vitb16" if ours in _VIT_B.values() else ours)]
    same_shots = figures.shots.isna() if math.isnan(row.shots) else figures.shots == row.shots
    same_model = (figures.command == run.command) & (figures.adaptation == row.adaptation)
    for figure in figures[same_shots & same_model].itertuples():
        theirs = _VIT_B[run.command] if figure.model_type == "vitb16" else figure.model_type
        unlike = _unlike(run, model_type=theirs, feature_block=4)
        if run.settings.get("restore_model_path"):
            unlike.append("weights from --restore_model_path")
        yield figure, unlike


def federated(row: Any, figures: pd.DataFrame) -> Matches:
    """Yields the few-shot paper's results that match a federated setting, and what differs.

    A private one matches if it has the paper's noise, or its ε as a true or a hypothetical one.
    """
    run, ours = row.runs[0], row.runs[0].guarantee
    for figure, unlike in _few_shot_figures(row, figures):
        paper = _FEDERATED[figure.dataset]
        unlike += _unlike(run, **paper.flags, population=paper.population)
        if ours is None or figure.level == math.inf:
            if row.level == figure.level:
                yield figure, unlike
            continue
        cohort = ours.sampling_rate * (run.population or 0)
        if ours.steps and _close(
            ours.noise_multiplier * paper.simulated_cohort, paper.noise * cohort
        ):
            relation = "the paper's noise, though its ε is not that of a trained model"
        elif _close(row.epsilon, figure.level):
            relation = "our ε is the trained model's, and the paper's is hypothetical"
        elif _close(row.hypothetical_epsilon, figure.level):
            relation = "the same hypothetical ε, at other noise than the paper's"
        else:
            continue
        yield figure, [relation, *unlike]


def centralized(row: Any, figures: pd.DataFrame) -> Matches:
    """Yields the few-shot paper's results that match a `train` or `attack`, and what differs."""
    run = row.runs[0]
    for figure, unlike in _few_shot_figures(row, figures):
        if not _close(row.level, figure.level):
            continue
        theirs: dict[str, Any] = {
            "method": "dp_sgd",
            "augment": False,
            "centring_share": 0,
            "image_size": 224,
        }
        if run.command == "attack":
            theirs |= {"shadow_models": 256}
            unlike.append("members are the positives (paper: non-members), which moves the TPRs")
        else:
            theirs |= {"tune_trials": 20}
        if math.isnan(figure.shots):  # VTAB, where ResNet-50 took 384 px for all but tiny images.
            theirs |= {"population": 1000}
            if figure.model_type == "resnet50" and figure.dataset not in (
                "vtab_cifar100",
                "vtab_svhn",
            ):
                theirs |= {"image_size": 384}
        classes = 100 if figure.dataset == "cifar100" else 10
        size = theirs.get("population") or classes * figure.shots
        unlike += _unlike(run, **theirs)
        yield figure, unlike + _unlike_accounting(run, 1 / size)


def probe(row: Any, figures: pd.DataFrame) -> Matches:
    """Yields the self-supervised paper's results that match a `probe`, and what differs."""
    run, flags = row.runs[0], row.runs[0].settings
    network = _SAME_NETWORK.get(flags["model_type"], flags["model_type"])
    for figure in _on_the_same_task(figures, run).itertuples():
        ours = (
            network,
            flags.get("method"),
            flags.get("head"),
            bool(flags.get("private_normalization")),
        )
        theirs = (figure.model_type, figure.method, figure.head, figure.normalization == "private")
        is_same_block = pd.isna(figure.feature_block) or figure.feature_block == flags.get(
            "feature_block"
        )
        if ours != theirs or not is_same_block or not _close(row.level, figure.level):
            continue
        unlike = _unlike(run, examples_per_class="all") + _unlike_accounting(run, 1e-5)
        if figure.pretraining:
            unlike.insert(0, f"the paper's extractor learned from {figure.pretraining}")
        if figure.method in _UNSOUND:
            unlike.append(_UNSOUND[figure.method])
        yield figure, unlike
