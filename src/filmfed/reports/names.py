"""Settings in words, for the page and the figures. The CSV files keep the flags' own spelling."""

from collections.abc import Mapping, Sequence
from typing import Any

from filmfed.imagesets.readers.tfds.vtab_groups import VTAB_GROUPS

_MOST_FLAGS_IN_A_NAME = 3
_WORDS = {
    "command": {
        "fl-train": "federated",
        "fl-audit": "federated audit",
        "train": "centralized",
        "train (audit)": "centralized audit",
        "pretrain": "pretraining",
    },
    "dataset": {
        "cifar10": "CIFAR-10",
        "cifar100": "CIFAR-100",
        "fed_cifar100": "Fed-CIFAR-100",
        "emnist": "EMNIST",
        "femnist": "FEMNIST",
        "flair": "FLAIR",
        "svhn": "SVHN",
        "eurosat": "EuroSAT",
        "imagenet": "ImageNet",
        **{name: f"VTAB {name.removeprefix('vtab_').replace('_', ' ')}" for name in VTAB_GROUPS},
    },
    "backbone": {
        "resnet18": "ResNet-18",
        "resnet50": "BiT ResNet-50",
        "resnet50_in1k": "ResNet-50",
        "vitb16": "ViT-B/16",
        "vitb16_prelogits": "ViT-B/16 with pre-logits",
        "vitb16_augreg": "AugReg ViT-B/16",
        "mobilenetv3_small": "MobileNetV3-Small",
        "dinov2_small": "DINOv2-S",
        "small_rn18": "small ResNet-18",
        "harm_rn18": "harmonic ResNet-18",
        "scat_rn18": "scattering ResNet-18",
        "scatternet": "ScatterNet",
        "dct": "DCT",
        "features": "own features",
    },
    "adaptation": {"head": "Head", "film": "FiLM", "lora": "LoRA", "all": "All"},
    "method": {
        "fedadam": "FedAdam",
        "fedavg": "FedAvg",
        "fedavgm": "FedAvgM",
        "fedyogi": "FedYogi",
        "fedprox": "FedProx",
        "dp_ftrl": "DP-FTRL",
        "closed_form": "closed form",
        "dp_sgd": "DP-SGD",
        "dp_sgld": "DP-SGLD",
        "dp_dfa": "DP-DFA",
        "pate": "PATE",
        "least_squares": "least squares",
        "mlp head": "MLP head",
        "cnn head": "CNN head",
        "blt noise": "BLT noise",
        "scaffold": "SCAFFOLD",
        "quantize": "quantized",
        "top_k": "top-k",
        "project": "projected",
    },
    "mechanism": {"gaussian": "Gaussian", "blt": "BLT"},
    "metric": {"macro_ap": "macro AP", "f1": "F1"},
}


def in_words(column: str, value: str) -> str:
    """Returns the field's name for a value in a column. A user's own name stays as it is."""
    return _WORDS.get(column, {}).get(value, value)


def shots_in_words(shots: float) -> str:
    """Returns a phrase such as "1 shot" or "10 shots"."""
    return f"{shots:g} shot" if shots == 1 else f"{shots:g} shots"


def flags_in_words(flags: Mapping[str, Any]) -> str:
    """Returns flags as a phrase, such as "learning rate 0.1, no augment"."""
    return ", ".join(_flag_in_words(name, value) for name, value in flags.items())


def _flag_in_words(name: str, value: Any) -> str:
    words = name.replace("_", " ").replace("num ", "number of ").replace("lora ", "LoRA ")
    if isinstance(value, bool):
        return words if value else f"no {words}"
    return f"{words} {value}"


def variants_in_words(differences: Sequence[Mapping[str, Any]]) -> list[str]:
    """Returns a name for each variant of a setting, given the flags in which they differ.

    Where those are many, the names have only as many as it takes to tell the variants apart.
    """
    varied = list(dict.fromkeys(name for flags in differences for name in flags))

    def count_distinct(names: list[str]) -> int:
        return len({repr([flags.get(name) for name in names]) for flags in differences})

    shown = varied
    if len(varied) > _MOST_FLAGS_IN_A_NAME:
        shown = []
        while count_distinct(shown) < count_distinct(varied):
            shown.append(max(varied, key=lambda name: count_distinct([*shown, name])))
    rest = ", among other differences" if shown != varied else ""
    return [
        (flags_in_words({name: flags[name] for name in shown if name in flags}) or "defaults")
        + rest
        for flags in differences
    ]
