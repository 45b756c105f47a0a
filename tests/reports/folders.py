"""Small run folders in format 1, written without training."""

import contextlib
import csv
import html
import json
import math
import re
from unittest import mock

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from filmfed.privacy.guarantee import Guarantee, Hypothetical
from filmfed.reports import ReportConfig, charts, write_report
from filmfed.reports.pooling import pool
from filmfed.reports.runs import read_runs


def guarantee(epsilon, hypothetical=None, **fields):
    """Its sampler cannot be restated, which keeps tests quick."""
    defaults = {
        "delta": 1e-3,
        "noise_multiplier": 1.0,
        "sampling_rate": 0.2,
        "steps": 3,
        "unit": "user",
        "sampler": "cyclic",
        "accountant": "rdp",
    }
    imagined = hypothetical and Hypothetical(
        epsilon=hypothetical, noise_multiplier=5.0, sampling_rate=1.0, clients_per_round=100
    )
    return Guarantee(epsilon=epsilon, hypothetical=imagined, **(defaults | fields))


def write_run(
    folder,
    command="fl-train",
    *,
    test=0.5,
    validation=None,
    privacy=None,
    rows=None,
    result=None,
    resolved=None,
    **flags,
):
    usual = {"seed": 0, "model_type": "resnet18", "adaptation": "head", "dataset_name": "toy"}
    flags = usual | {"epsilon": "inf"} | flags
    if privacy is None and flags["epsilon"] not in ("inf", None, math.inf):
        privacy = guarantee(flags["epsilon"] * 0.9999)
    facts = {
        "model_type": flags["model_type"],
        "image_size": 224,
        "dataset": flags["dataset_name"] or "own data",
        "class_names": ["a", "b"],
        "multi_label": False,
        "population": 100,
    }
    config = {"command": command, "output_dir": str(folder), "resolved": facts | (resolved or {})}
    config["history"] = {"first_release": False, "extended_from": {}}
    outcome = {
        "test": {"accuracy": test, "loss": 1.0},
        "validation": validation and {"accuracy": validation, "loss": 1.0},
        "privacy": privacy and privacy.to_dict(),
    }
    folder.mkdir(parents=True)
    for name, content in (("config", config | flags), ("result", outcome | (result or {}))):
        (folder / f"{name}.json").write_text(json.dumps({"format_version": 1, **content}))
    if rows:
        pd.DataFrame(rows).to_csv(folder / "metrics.csv", index=False)
    return folder


def attack_result(power):
    fpr = np.linspace(0, 1, 201) ** 4
    outcome = {
        "auc": 1 / (1 + power),
        "advantage": float(np.max(fpr**power - fpr)),
        "tpr_at_fpr": {rate: float(rate) ** power for rate in ("0.001", "0.01", "0.1")},
        "roc": {"fpr": fpr.tolist(), "tpr": (fpr**power).tolist()},
    }
    return {"test": None, "attack": dict.fromkeys(("online", "offline", "loss_threshold"), outcome)}


def scores_in_detail(by_class, by_size):
    """Test scores of two classes, and of users with 1 example and with 2 or 3."""
    overall = sum(by_class) / 2
    summary = {"mean": overall, "median": overall + 0.02, "p10": overall / 2}
    by_user = summary | {
        "clients": 40,
        "deciles": np.linspace(overall / 4, 1, 11).tolist(),
        "by_examples": [
            {"least": 1, "most": 1, "clients": 30, "mean": by_size[0]},
            {"least": 2, "most": 3, "clients": 10, "mean": by_size[1]},
        ],
    }
    first, second = (round(100 * accuracy) for accuracy in by_class)
    after = {"mean": 0.95, "before": summary, "share_improved": 0.75, "too_small": 30}
    return {
        "accuracy": overall,
        "calibration_error": 0.043,
        "per_class_accuracy": list(by_class),
        "confusion": [[first, 100 - first], [100 - second, second]],
        "per_client": by_user,
        "personalized": by_user | after,
    }


def uploads(each, rounds=4, clients=10):
    """The arguments of `write_run` for a run whose clients upload so many bytes, or None."""
    a_round = each and each * clients
    cost = {
        "parameters_per_client": 1000,
        "bytes_up_per_client": each,
        "bytes_down_per_client": 4000,
        "bytes_up": each and a_round * rounds,
        "bytes_down": 4000 * clients * rounds,
    }
    rows = [
        {"round": done, "bytes_up": a_round, "seconds": 45, "validation_accuracy": done / 10}
        for done in range(1, rounds + 1)
    ]
    result = {"communication": cost, "rounds": rounds}
    return {"result": result, "rows": rows, "total_rounds": rounds}


def pooled(root):
    found = read_runs([str(root)])
    return pool(found.runs, found.problems)


@contextlib.contextmanager
def blank_charts():
    """Drawing takes most of a report's time. Every chart is still listed, and its points found."""
    with (
        mock.patch.object(charts.Lines, "_figure", return_value=Figure()),
        mock.patch.object(charts, "_saved", return_value=(b"", b"")),
    ):
        yield


class Report:
    """The report of everything under `root`, written beside it."""

    def __init__(self, root, *, drawn=True, **flags):
        self.folder = root.with_name(f"{root.name}_report")
        config = ReportConfig(runs=(str(root),), output_dir=str(self.folder), **flags)
        with contextlib.nullcontext() if drawn else blank_charts():
            page = write_report(config)
        self.page = page.read_text(encoding="utf-8")
        self.figures = {path.stem: path.read_text() for path in self.folder.glob("figures/*.svg")}
        self.tables = {}
        for path in self.folder.glob("tables/*.csv"):
            with path.open(newline="", encoding="utf-8") as file:
                self.tables[path.stem] = list(csv.DictReader(file))

    def column(self, table, name):
        return [row[name] for row in self.tables[table]]

    def text(self, start="<body>", end="</body>"):
        """What a reader sees of the page between two parts of its source."""
        source = self.page.partition(start)[2].partition(end)[0]
        return " ".join(html.unescape(re.sub("<[^>]*>", " ", source)).split())

    def answer(self):
        return self.text('<section id="answer">', "</section>")

    def shown(self, table):
        """What the page shows of a table."""
        return self.text(f"tables/{table}.csv", "</details>")
