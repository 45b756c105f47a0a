"""Each parser that we wrote gives the right value or an InputError, and no other exception."""

import contextlib
import csv
import io
import json
import shlex

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from filmfed.errors import InputError
from filmfed.fl import FederatedConfig
from filmfed.flags import flag_files, launcher
from filmfed.imagesets.readers.tabular.cells import items_in
from filmfed.imagesets.storage import tfrecords
from filmfed.spec.grid import as_flags, grid_points
from tests.imagesets import samples

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)
COMMAND = launcher.command("fl-train")


def soup(*pieces):
    """Text that is mostly a format's own marks, which random letters would seldom hit."""
    return st.lists(st.sampled_from(pieces) | st.text(max_size=2), max_size=10).map("".join)


def as_csv(cells):
    text = io.StringIO()
    csv.writer(text, lineterminator="").writerow(cells)
    return text.getvalue()


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("parsers") / "file"


names = st.text("abé猫 ,;|'\"[]()\\#$", min_size=1, max_size=6).map(lambda x: " ".join(x.split()))
LISTS = [
    repr,
    json.dumps,
    lambda items: repr(tuple(items)),
    lambda items: str(np.array(items)),
    lambda items: repr(np.array(items)),
    lambda items: repr(list(np.array(items))),
]


@seeded
@given(
    st.lists(names.filter(bool), max_size=30) | st.lists(st.integers(0, 99), max_size=30),
    st.sampled_from(LISTS),
)
def test_a_list_of_labels_reads_as_it_was_written(items, write):
    assert items_in(write(items)) == tuple(map(str, items))


@seeded
@given(
    soup(*"[](){},;|'\" \\01.", "array(", "np.str_(", "...", "\\u", "\\N{", "1e9"), st.booleans()
)
def test_any_label_cell_gives_names_or_a_message(cell, commas_separate):
    with contextlib.suppress(InputError):
        assert all(name and name == name.strip() for name in items_in(cell, commas_separate))


@seeded
@given(
    st.text("ab é#'\\=-$/", min_size=1, max_size=12),
    st.sampled_from(['--output_dir="{}"', ' --output_dir = "{}"  # Why.', '--output_dir "{}" \\']),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
)
@example("run #2", '--output_dir="{}"', "utf-8", "\n")
def test_a_quoted_value_in_a_flag_file_is_kept_whole(file, value, line, encoding, ending):
    file.write_bytes(ending.join(["# Mine", line.format(value), "--seed=3"]).encode(encoding))
    assert COMMAND.given([f"--flagfile={file}"]) == {"output_dir": value, "seed": 3}


FLAG_MARKS = ("--seed", "--noaugment", "--epsilon", "--preset", "--flagfile", "demo", "9" * 20)


@seeded
@given(soup(*FLAG_MARKS, *"=\n #'\"\\-~,").map(str.encode) | st.binary(max_size=12))
@example(b"--flagfile=" + b"x" * 300)
@example(b"--seed=" + b"9" * 5000)
def test_any_flag_file_gives_a_config_or_a_message(file, content):
    file.write_bytes(content)
    with contextlib.suppress(InputError):
        assert isinstance(COMMAND.parse([f"--flagfile={file}"])[0], FederatedConfig)


def test_a_flag_file_that_includes_itself_is_refused(file):
    file.write_text(f"--flagfile={file}")
    with pytest.raises(InputError, match="includes itself"):
        list(flag_files.layers([f"--flagfile={file}"]))


AXES = {
    "augment": st.booleans(),
    "total_rounds": st.integers(),
    "epsilon": st.floats(allow_nan=False),
    "data_path": names.filter(bool),
}


@seeded
@given(st.sampled_from(list(AXES)), st.data())
def test_a_grid_has_every_value_once_and_a_shell_reads_it_back(name, data):
    axes = data.draw(st.lists(st.lists(AXES[name], min_size=1, max_size=3), min_size=1, max_size=2))
    points = grid_points([f"{name}={as_csv(axis)}" for axis in axes], FederatedConfig)
    assert points == [{name: x} for x in dict.fromkeys(x for axis in axes for x in axis)]
    assert COMMAND.given(shlex.split(as_flags(points[0]))) == points[0]


@seeded
@given(st.lists(soup(*(f"{name}=" for name in AXES), *',"\n 1-', "True", "nan"), max_size=3))
def test_any_grid_gives_points_or_a_message(axes):
    with contextlib.suppress(InputError):
        assert grid_points(axes, FederatedConfig)


def written(file, labels):
    from filmfed.backend import tf

    with tf.io.TFRecordWriter(str(file)) as writer:
        for values in labels:
            writer.write(samples.example(label=values))
    return file.read_bytes()


def scanned(file):
    return tfrecords.scan([str(file)], lambda record: list(record.values("label")))[1]


label_lists = st.lists(
    st.lists(st.integers(-(2**63), 2**63 - 1), max_size=3), min_size=1, max_size=4
)


@seeded
@given(label_lists, st.data())
def test_a_cut_tfrecord_file_gives_its_whole_records_or_a_message(file, labels, data):
    content = written(file, labels)
    assert scanned(file) == labels
    file.write_bytes(content[: data.draw(st.integers(0, len(content) - 1))])
    with contextlib.suppress(InputError):
        found = scanned(file)
        assert len(found) < len(labels) and found == labels[: len(found)]


@seeded
@given(label_lists, st.data())
def test_a_flipped_bit_in_a_tfrecord_file_is_found(file, labels, data):
    content = bytearray(written(file, labels))
    content[data.draw(st.integers(0, len(content) - 1))] ^= 1 << data.draw(st.integers(0, 7))
    file.write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        scanned(file)
