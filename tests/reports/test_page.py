"""The page as a reader meets it, measured in headless Chromium."""

import html
import itertools
import json
import os
import re
import shutil
import subprocess

import pytest

from tests.reports.folders import (
    Report,
    attack_result,
    guarantee,
    scores_in_detail,
    uploads,
    write_run,
)

LAPTOP, PHONE = 1300, 375
# A frame has exactly the width that it is given, which a headless window does not.
MEASURE = """<iframe src="report.html" width="WIDTH" height="800" frameborder="0"></iframe><script>
onload = () => {
  const page = frames[0].document, all = selector => [...page.querySelectorAll(selector)];
  const bottom = element => element.getBoundingClientRect().bottom;
  const overflow = element => element.scrollWidth - element.clientWidth;
  const found = {figures_end: bottom(all(".figures")[0]), curve_ends: bottom(all("img")[0])};
  all("details").forEach(part => part.open = true);
  found.page_overflow = overflow(page.documentElement);
  found.table_overflows = all(".rows").map(overflow);
  found.figure_scales = all("img").map(image => image.width / image.naturalWidth);
  document.body.textContent = JSON.stringify(found);
};
</script>"""


def write_runs_that_differ_in_everything(root):
    folders = (root / ("a_long_folder_name_" * 6) / str(number) for number in itertools.count())
    for (adaptation, size), epsilon, seed in itertools.product(
        (("head", 205_200), ("lora", 44_912_345)), (1, 8, "inf"), (0, 1)
    ):
        score = 0.9 - 0.3 / float(epsilon) + seed / 50 - 0.1 * (adaptation == "head")
        arguments = uploads(size, clients=5000)
        arguments["result"]["test"] = scores_in_detail((score, score**2), (score**3, score))
        arguments["result"]["communication"]["backbone_download_bytes"] = size * 7
        write_run(
            next(folders),
            algorithm="fedadam",
            adaptation=adaptation,
            epsilon=epsilon,
            privacy=guarantee(25.2, 8.0, noise_seeded=True) if epsilon == 8 else None,
            seed=seed,
            validation=score,
            dataset_name="fed_cifar100",
            **arguments,
        )
    for rate, shots in ((0.001, 5), (0.003, 5), (0.003, 50)):
        flags = {"learning_rate": rate, "examples_per_class": shots, "epsilon": 2}
        write_run(
            next(folders),
            "train",
            method="dp_sgd",
            model_type="vitb16",
            restore_model_path="/home/someone/" + "weights_" * 12,
            validation=100 * rate,
            privacy=guarantee(2.0, delta=1.234e-5, unit="example"),
            result={"train": {"accuracy": 0.9}},
            **flags,
        )
    write_run(next(folders), "attack", epsilon=1, result=attack_result(0.9))
    (write_run(next(folders)) / "result.json").unlink()


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    root = tmp_path_factory.mktemp("page") / "runs"
    write_runs_that_differ_in_everything(root)
    return Report(root, drawn=bool(shutil.which("chromium")))  # Only a browser looks at figures.


def measured(report, width, profile):
    browser = shutil.which("chromium")
    if not browser:
        pytest.skip("needs chromium on the path")
    frame = report.folder / "measure.html"
    frame.write_text(MEASURE.replace("WIDTH", str(width)))
    command = [
        browser,
        *("--headless", "--disable-gpu", "--no-first-run", f"--user-data-dir={profile}"),
        *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
        *("--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"),
        *("--allow-file-access-from-files", "--dump-dom", frame.as_uri()),
    ]
    if os.geteuid() == 0:  # Chromium's sandbox refuses to start as root.
        command.append("--no-sandbox")
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    return json.loads(html.unescape(re.search("<body>(.*)</body>", done.stdout, re.S)[1]))


def test_on_a_laptop_the_answer_fills_the_first_screen_and_every_table_fits(report, tmp_path):
    found = measured(report, LAPTOP, tmp_path)
    assert found["figures_end"] < 800 and found["curve_ends"] < 800
    assert found["page_overflow"] == 0
    assert len(found["table_overflows"]) > 10 and max(found["table_overflows"]) == 0


def test_on_a_phone_the_page_does_not_scroll_sideways_and_figures_stay_legible(report, tmp_path):
    found = measured(report, PHONE, tmp_path)
    assert found["figures_end"] < 800
    assert found["page_overflow"] == 0
    assert len(found["figure_scales"]) == len(report.figures)
    assert all(0.65 < scale < 1.2 for scale in found["figure_scales"])


def test_no_column_is_the_same_in_every_row(report):
    tables = re.findall("<tbody>(.*?)</tbody>", report.page, re.S)
    assert len(tables) > 10
    for table in tables:
        rows = [re.findall(r'<td class="\w+">(.*?)</td>', row) for row in table.splitlines()]
        assert all(len(set(column)) > 1 for column in zip(*filter(None, rows), strict=True))
    assert "In every row: Training federated Data Fed-CIFAR-100" in report.shown("users")


def test_settings_have_names_and_bytes_have_units(report):
    scores, bytes_sent = report.shown("results"), report.shown("communication")
    assert "Head, DP-SGD, 5 shots, learning rate 0.003" in scores
    assert not re.search(r"\w=\w", scores)
    assert "44.9 MB" in bytes_sent and "898 GB" in bytes_sent
    assert not re.search(r"[\d,]{7}", bytes_sent)
    assert "898246900000" in report.column("communication", "bytes_up")
