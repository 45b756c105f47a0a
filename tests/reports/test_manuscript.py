"""The LaTeX and the PDF files, and the paper's table of Head, FiLM and All."""

import itertools
import shutil
import subprocess
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from filmfed.reports import charts
from filmfed.reports.latex.escaping import escaped
from filmfed.reports.sections import answer
from tests.reports.folders import Report, guarantee, pooled, write_run

ODD = r"a_b 5% $x \input{y} #1 & ~^ é数"


def write_table_17(root):
    at_the_papers_noise = guarantee(40.0, 1.0, noise_multiplier=2.329 / 5)
    for (score, adaptation), privacy, seed in itertools.product(
        enumerate(("head", "film", "all"), 5), (None, at_the_papers_noise), (0, 1)
    ):
        write_run(
            root / f"{adaptation},{bool(privacy)},{seed}",
            dataset_name="emnist",
            adaptation=adaptation,
            privacy=privacy,
            seed=seed,
            test=score / 10 - 0.2 * bool(privacy) + seed / 100,
        )


def test_the_main_table_has_a_column_for_each_adaptation_beside_the_papers(root):
    write_table_17(root)
    report = Report(root, drawn=False)
    assert report.column("adaptations", "epsilon") == ["40", "inf"]
    assert report.column("adaptations", "film") == ["0.405", "0.605"]
    assert report.column("adaptations", "film_in_the_paper") == ["0.663", "0.74"]
    source = (report.folder / "tables" / "adaptations.tex").read_text("ascii")
    assert r"& 50.5 $\pm$ 6.4 & 60.5 $\pm$ 6.4 & 70.5 $\pm$ 6.4 & 65.4 $\pm$ 0.1 &" in source
    assert all(rf"\{rule}rule" in source for rule in ("top", "mid", "bottom"))
    assert "the paper's noise" in source and source.count("population 100 (paper: 3400)") == 1


def test_a_figure_has_labelled_axes_no_title_and_the_intervals_of_the_tables(root):
    write_table_17(root)
    settings = pooled(root)
    with mock.patch.object(charts, "_saved", wraps=charts._saved) as saved:
        (chart,) = answer.against_epsilon(settings)
    (axes,) = saved.call_args.args[0].axes
    assert (axes.get_title(), axes.get_ylabel()) == ("", "Test accuracy (%)")
    assert axes.get_xlabel() and "EMNIST" in chart.title and "95% confidence" in chart.note
    bars = [np.ptp(bar[:, 1]) for each in axes.collections for bar in each.get_segments()]
    assert bars == pytest.approx(list(200 * settings.test_interval))
    assert chart.pdf.startswith(b"%PDF") and b"/Type3" not in chart.pdf


def test_special_characters_are_printed_and_not_obeyed():
    assert escaped(ODD) == (
        r"a\_b 5\% \$x \textbackslash{}input\{y\} \#1 \& \textasciitilde{}\textasciicircum{} "
        r"\'{e}{[}U+6570{]}\allowbreak{}"
    )
    assert escaped("--seed") == "-{}-seed"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex and booktabs")
def test_the_latex_compiles_whatever_the_names(root):
    classes = [ODD, "[1]", "*", "\\", "%", "\n\n", "}" * 30, *map(chr, range(33, 400))]
    test = {"macro_ap": 0.5, "per_class_ap": np.linspace(0, 1, len(classes)).tolist()}
    for adaptation, epsilon in (("head", 1), ("film", 8)):
        write_run(
            root / f"{ODD}{adaptation}",
            adaptation=adaptation,
            epsilon=epsilon,
            result={"test": test},
            resolved={"dataset": ODD, "class_names": classes},
        )
    folder = Report(root, owner_only=True).folder
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "report.tex"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
    assert "Overfull" not in done.stdout and "too large" not in done.stdout
    document = (folder / "report.tex").read_text("ascii")
    written = [*folder.glob("tables/*.tex"), *folder.glob("figures/*.pdf")]
    assert len(written) > 5 and all(f"{x.parent.name}/{x.stem}" in document for x in written)
    rows = (folder / "tables" / "labels.tex").read_text("ascii").count(r"\#2")
    assert rows == pd.read_csv(folder / "tables" / "labels.csv").setting.eq("#2").sum() > 300
