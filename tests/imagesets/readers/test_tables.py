"""Manifests in each form, as pandas writes them."""

import numpy as np
import openpyxl
import pandas as pd
import pytest

from filmfed.errors import InputError
from filmfed.imagesets import from_dataframe
from filmfed.imagesets.readers.annotations import clean
from filmfed.imagesets.storage import tables
from tests.imagesets.samples import contents, load, write_images

NAMES = ["a.png", "b.png", "c.png", "d.png"]
FRAME = pd.DataFrame(
    {
        "img_path": NAMES,
        "label": ["café", "dog", "dog", "café"],
        "client": [7, 7, 12, None],  # pandas makes floats of these.
        "split": ["train", "train", "train", "test"],
    }
)
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path),
    "tsv": lambda frame, path: frame.to_csv(path, sep="\t", decimal=",", encoding="utf-16"),
    "xlsx": lambda frame, path: frame.to_excel(path, startrow=2),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "parquet": lambda frame, path: frame.to_parquet(path),
}
each_form = pytest.mark.parametrize("form", [*WRITERS, "frame"])


@pytest.fixture
def read(tmp_path):
    write_images(tmp_path, NAMES)

    def read(frame, form="csv", **settings):
        if form == "frame":
            return from_dataframe(frame, tmp_path, **settings)
        WRITERS[form](frame, tmp_path / f"list.{form}")
        return load(tmp_path / f"list.{form}", **settings)

    return read


@each_form
def test_every_form_gives_the_same_data(read, form):
    dataset = read(FRAME, form)
    assert dataset.class_names == ("café", "dog")
    assert dataset.train.labels.tolist() == [0, 1, 1] and dataset.test.labels.tolist() == [0]
    assert dataset.train.clients.tolist() == ["7", "7", "12"] and dataset.test.clients is None
    assert contents(dataset) == contents(read(FRAME))


@each_form
@pytest.mark.parametrize("kind", [list, tuple, np.array])
def test_cells_that_are_lists_of_names_or_of_flags(read, form, kind):
    expected = [[1, 1, 0], [0, 1, 0], [0, 1, 1]]
    named = read(
        FRAME.assign(label=list(map(kind, [["a b", "c"], ["c"], ["d", "c"], ["c"]]))), form
    )
    assert named.class_names == ("a b", "c", "d") and named.train.labels.tolist() == expected
    flagged = read(FRAME.assign(label=list(map(kind, [*expected, [0, 1, 0]]))), form)
    assert flagged.train.labels.tolist() == expected
    one_hot = read(FRAME.assign(label=list(map(kind, np.eye(3)[[2, 0, 1, 0]]))), form)
    assert one_hot.train.labels.tolist() == [2, 0, 1]


@each_form
def test_flags_name_the_columns(read, form):
    renamed = FRAME.set_axis(["Foto", "Art", "label", "Teil"], axis=1)
    columns = {"image_column": "Foto", "label_column": "art", "split_column": "Teil"}
    assert contents(read(renamed, form, client_column="label", **columns)) == contents(read(FRAME))
    assert read(FRAME, form, client_column="").train.clients is None


@each_form
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"label": ["x", None, "y", "x"]}, r"(line|row) \d has no label"),
        ({"label": [[0.9, 0.1]] * 4}, "holds fractions"),
        ({"label": [[0, 1], [1, 0], [0, 1], [1, 0]]}, "could name the classes 0 and 1"),
        ({"label": [[0, 1, 0], [1, 0], [1, 0, 0], [2]]}, "not a list of 3 zeros and ones"),
        ({"label": ["x"] * 4}, "every training example has the label 'x'"),
        ({"label": ["0.2 0.8"] * 4}, "holds fractions"),
        ({"client": [1, None, 2, 3]}, r"(line|row) \d has no client"),
    ],
)
def test_every_form_refuses_the_same_mistakes(read, form, changes, message):
    with pytest.raises(InputError, match=message):
        read(FRAME.assign(**changes), form)


@pytest.mark.parametrize(
    "cells", [["1 1 0", "0 1 0", "0 1 1"], ["1,1,0", "0,1,0", "0,1,1"], ["0 1", "1", "1, 2"]]
)
def test_numbers_in_a_row_need_no_brackets(read, cells):
    assert read(FRAME[:3].assign(label=cells)).train.labels.tolist() == [
        [1, 1, 0],
        [0, 1, 0],
        [0, 1, 1],
    ]


@pytest.mark.parametrize(
    ("title", "cells", "settings"),
    [
        ("label", ["haze", "road", "haze road"], {}),
        ("labels", ["haze", "haze road", "haze road"], {}),
        ("tags", ["haze road", "haze\xa0road", "road haze"], {}),
        ("label", ["haze road", "haze road", "road haze"], {"task": "multi_label"}),
    ],
)
def test_names_that_spaces_may_join_need_their_separator(read, title, cells, settings):
    frame = pd.DataFrame({"path": NAMES[:3], title: cells})
    with pytest.raises(InputError, match="--label_separator=' ' if it is several"):
        read(frame, **settings)
    assert read(frame, label_separator=" ", task="multi_label").class_names == ("haze", "road")
    assert {*read(frame, label_separator="", **settings).class_names} == {*map(clean, cells)}


def test_names_of_several_words_are_one_class_each(read):
    cells = ["tiger", "tiger shark", "white shark"]
    assert list(read(FRAME[:3].assign(label=cells)).class_names) == cells


@each_form
def test_named_columns_of_flags_and_numbered_splits(read, form):
    frame = pd.DataFrame({"path": NAMES, "Age": 40, "b": [1, -1, 1, -1], "a": [0, 1, None, 1]})
    frame["split"] = [0, 0, 0, 2]
    with pytest.raises(InputError, match="--split_names=0=train,1=val,2=test"):
        read(frame, form)
    with pytest.raises(InputError, match=r"--label_columns.*Age is '40'"):
        read(frame, form, split_names="0=train,2=test")
    dataset = read(frame, form, label_columns="b,a", split_names="train,val,test")
    assert dataset.class_names == ("b", "a")
    assert dataset.train.labels.tolist() == [0, 1, 0] and dataset.test.labels.tolist() == [1]


def test_minus_one_means_no_unless_zero_does(read):
    frame = pd.DataFrame({"path": NAMES, "a": [1, -1, 1, -1], "b": [1, 1, 1, -1]})
    assert read(frame).train.labels.tolist() == [[1, 1], [0, 1], [1, 1], [0, 0]]
    with pytest.raises(InputError, match="has both 0 and -1"):
        read(frame.assign(b=[1, 1, 1, 0]))


@pytest.mark.parametrize("form", WRITERS)
@pytest.mark.parametrize("limit", ["MAX_ROWS", "MAX_CELLS", "MAX_TABLE_BYTES"])
def test_every_form_obeys_the_limits(read, form, limit, monkeypatch):
    monkeypatch.setattr(tables, limit, 2)
    with pytest.raises(InputError, match=r"more than 2 (rows|cells)|larger than"):
        read(FRAME, form)


def test_a_stray_space_far_out_in_a_workbook_changes_nothing(read, tmp_path):
    expected = contents(read(FRAME, "xlsx"))
    book = openpyxl.load_workbook(tmp_path / "list.xlsx")
    book.active["XFD20000"] = " "
    book.save(tmp_path / "list.xlsx")
    assert contents(load(tmp_path / "list.xlsx")) == expected


@pytest.mark.parametrize("column", [{"Usage": FRAME.split}, {"is_valid": FRAME.split == "test"}])
def test_rows_that_another_column_sets_apart_are_not_trained_on_unasked(read, column):
    frame = FRAME[["img_path", "label"]].assign(**column)
    with pytest.raises(InputError, match="seems to give splits"):
        read(frame)
    assert len(read(frame, split_column="").train) == 4


def test_a_list_that_numpy_shortened_is_refused(read):
    with pytest.raises(InputError, match="line 2, label: its list was shortened"):
        read(FRAME.assign(label=list(np.eye(2000, dtype=int)[:4])))


def test_a_test_split_without_labels_is_left_out(read, notices):
    assert read(FRAME.assign(label=["x", "y", "x", None])).test is None
    assert "1 images of the test split" in notices.text


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("list.csv", 'path,label,client\na.png,"x,u\nb.png,y,v\nc.png,"x,w\n', "line 2 opens a"),
        ("list.csv", "path,label,client\na.png,x,1.23457E+17\n", "has lost digits of an id"),
        ("list.jsonl", '{"path": "a.png", "label": "x"}\n{"path": ', "line 2 is not valid JSON"),
        ("list.xlsx", "path,label", "not a readable Excel workbook"),
        ("list.xls", "path,label", "Save it as .xlsx or CSV"),
        ("list.parquet", "path,label", "not a readable Parquet file"),
    ],
)
def test_a_damaged_table_is_named_with_its_cause(tmp_path, name, content, message):
    (write_images(tmp_path, NAMES) / name).write_text(content)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        load(tmp_path / name)


def test_a_workbook_may_have_notes_but_only_one_sheet_of_images(tmp_path):
    path = write_images(tmp_path, NAMES) / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"Notes": ["Taken in May"]}).to_excel(book, sheet_name="About")
        FRAME.to_excel(book, sheet_name="Pets")
    assert len(load(path).train) == 3
    with pd.ExcelWriter(path, mode="a") as book:
        FRAME.to_excel(book, sheet_name="More")
    with pytest.raises(InputError, match="several sheets: Pets, More"):
        load(path)
