import shutil
from pathlib import Path

from tests.reports.folders import Report, uploads, write_run

STORED = Path(__file__).parents[1] / "stored" / "format_1" / "finished"


def test_a_closed_form_client_sends_its_statistics_and_not_the_head(root):
    cost = {"bytes_up_per_client": 205_200, "bytes_up": 627_912_000, "bytes_down": 525_312_000}
    write_run(
        root / "a",
        algorithm="closed_form",
        resolved={"population": 500},
        result={"communication": cost, "rounds": 0},
    )
    report = Report(root, drawn=False)
    assert report.column("communication", "bytes_up_per_client") == ["1255824"]
    assert "Bytes up per client 1.26 MB" in report.shown("communication")
    assert "Each client uploads 1.26 MB in all" in report.answer()


def test_a_closed_form_start_counts_apart_from_the_rounds(root):
    shutil.copytree(STORED / "closed_form_start", root / "a")
    (row,) = Report(root, drawn=False).tables["communication"]
    width, classes = 4, 10
    statistics = 4 * (width + classes + width * width + width * classes)
    assert row["bytes_up_per_client"] == str(4 * (width + 1) * classes)
    assert row["one_off_bytes_up_per_client"] == str(statistics)


def test_every_size_of_message_is_plotted_and_unknown_bytes_are_not_guessed(root):
    flags = {"algorithm": "fedadam", "adaptation": "lora", "bits": 8}
    write_run(root / "whole", validation=0.6, compression="none", **flags, **uploads(4000))
    write_run(root / "unknown", validation=0.6, compression="project", **flags, **uploads(None))
    for bits, rate in ((8, 1), (2, 1), (2, 2)):
        flags |= {"compression": "quantize", "bits": bits, "client_learning_rate": rate}
        score = bits / 20 + rate / 100
        write_run(
            root / f"{bits}{rate}", validation=score, test=score, **flags, **uploads(125 * bits)
        )
    report = Report(root)
    assert [
        (row["method"], row["test"], row["bytes_up"]) for row in report.tables["communication"]
    ] == [
        ("fedadam", "0.5", "160000"),
        ("fedadam, project", "0.5", ""),
        ("fedadam, quantize", "0.12", "10000"),
        ("fedadam, quantize", "0.41", "40000"),
    ]
    assert "unknown" in report.shown("communication")
    for name in ("accuracy_against_bytes_up", "validation_against_bytes_up"):
        figure = report.figures[name]
        assert all(words in figure for words in ("LoRA", "quantized", "bits 2", "bits 8", "kB"))
        assert "projected" not in figure
