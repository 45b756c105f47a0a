import numpy as np
import pytest
from PIL import Image

from filmfed.errors import InputError
from filmfed.imagesets.pixels import load_images
from filmfed.imagesets.storage import tables
from tests.imagesets.samples import contents, load, write_images

FILES = ["train/u1/café/a.png", "train/u1/dog/b.png", "train/u2/dog/c.png", "test/u3/dog/d.png"]
MANIFEST = "path,label,client,split\n" + "".join(
    f"{name},{label},{client},{split}\n"
    for name in FILES
    for split, client, label, _ in [name.split("/")]
)


@pytest.fixture
def photos(tmp_path):
    return write_images(tmp_path / "photos", FILES)


def listed(folder, text, **settings):
    (folder / "list.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load(folder / "list.csv", **settings)


def test_client_folders(photos):
    dataset = load(photos)
    assert dataset.class_names == ("café", "dog")
    assert dataset.train.labels.tolist() == [0, 1, 1]
    assert dataset.train.clients.tolist() == ["u1", "u1", "u2"]
    assert dataset.test.source.name(dataset.test.rows[0]) == str(photos / FILES[3])


def test_class_folders_with_numbers_mixed_sizes_and_a_class_named_train(tmp_path):
    write_images(tmp_path, ["10/a.png", "9/b.PNG", "train/c.JPEG"])
    Image.new("L", (30, 11)).save(tmp_path / "9" / "wide.jpg")
    dataset = load(tmp_path)
    assert dataset.class_names == ("9", "10", "train")
    assert dataset.train.clients is None and dataset.test is None
    assert load_images(dataset.train.source, dataset.train.rows, 8).shape == (4, 8, 8, 3)


def test_litter_changes_nothing_and_other_files_are_reported(photos, notices):
    expected = contents(load(photos))
    for name in (".DS_Store", "train/u1/dog/Thumbs.db", "train/u1/dog/._b.png"):
        (photos / name).write_bytes(b"litter")
    write_images(photos, ["__MACOSX/a.png", "train/.ipynb_checkpoints/a.png"])
    assert contents(load(photos)) == expected and "Left out" not in notices.text
    (photos / "train/u1/dog/clip.mov").touch()
    assert contents(load(photos)) == expected and "clip.mov" in notices.text


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("train/u1/dog/e.HEIC", r"e\.HEIC is not a readable image.*Convert it"),
        ("train/u1/dog/e.jpg", r"e\.jpg is not a readable image"),
        ("train/u1/e.png", r"e\.png is at the wrong depth"),
        ("spare/u3/dog/e.png", "the split 'spare'"),
    ],
)
def test_a_bad_file_in_a_folder_is_named(photos, name, message):
    (photos / name).parent.mkdir(parents=True, exist_ok=True)
    (photos / name).write_bytes(b"no image")
    with pytest.raises(InputError, match=message):
        load(photos)


def test_a_misspelt_class_of_the_test_split_is_named(photos):
    write_images(photos, ["test/u3/dogs/e.png"])
    with pytest.raises(InputError, match=r"'dogs' is not in .*e\.png has it.*Did you mean dog"):
        load(photos)


def test_a_loop_of_links_is_refused(photos):
    (photos / "train" / "again").symlink_to(photos)
    with pytest.raises(InputError, match="again is a link"):
        load(photos)


def test_mini_imagenet_leaves_out_splits_of_other_classes(tmp_path):
    write_images(tmp_path, ["train/n1/a.jpg", "train/n2/b.jpg", "val/n3/c.jpg"])
    assert load(tmp_path, dataset_name="mini_imagenet").class_names == ("n1", "n2")


MESSY = {
    "clean": MANIFEST,
    "semicolons": MANIFEST.replace(",", ";"),
    "tabs in UTF-16": MANIFEST.replace(",", "\t").encode("utf-16"),
    "UTF-16, big-endian": ("\ufeff" + MANIFEST).encode("utf-16-be"),
    "UTF-32": MANIFEST.encode("utf-32"),
    "BOM": "\ufeff" + MANIFEST,
    "Windows": MANIFEST.replace("\n", "\r\n").replace("/", "\\"),
    "old Mac": MANIFEST.replace("\n", "\r").replace("é", "e\u0301"),
    "other titles": MANIFEST.replace("path,label,client,split", "File Name,CLASS,User_ID,Split"),
    "blank rows": MANIFEST.replace("\n", "\n\n,,,\n"),
    "title": 'Image\n"Pets, by owner",,,\n\n' + MANIFEST,
    "padding": MANIFEST.replace(",", " , ").replace("\n", ",\n"),
    "quotes": '"' + MANIFEST.strip().replace(",", '","').replace("\n", '"\n"') + '"',
    "index column": "," + MANIFEST.strip().replace("\n", "\n7,"),
}


@pytest.mark.parametrize("kind", MESSY)
def test_messy_manifests_read_as_the_folders_do(photos, kind):
    assert contents(listed(photos, MESSY[kind])) == contents(load(photos))


@pytest.mark.parametrize(
    "text",
    [
        "path,label\na.png,0|1\nb.png,1\nc.png,\n",
        'path,labels\na.png,"1,0"\nb.png,1.0\nc.png\n',
        "path;tags\na.png;['0', '1']\nb.png;['1']\nc.png;[]\n",
        "image,1,0\na.png,1.0,1.000e+00\nb.png,TRUE,FALSE\nc.png,0,0\n",
    ],
)
def test_ways_to_write_several_labels(tmp_path, text, notices):
    dataset = listed(write_images(tmp_path, ["a.png", "b.png", "c.png"]), text)
    assert dataset.class_names == ("0", "1")
    assert dataset.train.labels.tolist() == [[1, 1], [0, 1], [0, 0]]
    assert "a.png has 2 labels" in notices.text


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("b.png", "z.png", r"line 3: there is no file .*z\.png"),
        ("u2/dog/c.png", "u1/dog/b.png", "line 4 repeats .* from line 3"),
        (",dog,u2", ",,u2", "line 4 has no label"),
        (",dog,u2", ",dog,NA", "line 4 has no client"),
        (",dog,u2", ",dog,big,u2", "line 4 has more cells"),
        (",dog,u2", ',"dog,u2', "line 4 .* quote is never closed"),
        (",dog,u3", ",bird,u3", "'bird' is not in the training data"),
        (",test\n", ",tset\n", "line 5: the split 'tset'"),
        ("path,", "where,", "no header with a path column"),
        ("label,", "kind,", "no label column"),
        ("client,", "Label,", "two columns named label"),
        ("label", "\0", "not a text file"),
    ],
)
def test_a_bad_manifest_names_the_line_and_cause(photos, old, new, message):
    with pytest.raises(InputError, match=rf"list\.csv.*{message}"):
        listed(photos, MANIFEST.replace(old, new))


def test_names_that_look_alike_are_pointed_out(photos, notices):
    assert listed(photos, MANIFEST.replace(",dog,u2", ",Dog,u2")).num_classes == 3
    assert "'Dog' and 'dog' look alike" in notices.text
    listed(photos, MANIFEST.replace(",u2,", ",u 1,"))
    assert "clients 'u 1' and 'u1' look alike" in notices.text


@pytest.mark.parametrize(
    ("encoding", "name"), [("cp1252", "café"), ("cp932", "表"), ("cp1251", "кот"), ("gbk", "大象")]
)
def test_a_manifest_in_a_code_page_is_read_only_with_its_name(photos, encoding, name):
    text = f"path,label\n{FILES[1]},dog\n{FILES[2]},{name}\n"
    with pytest.raises(InputError, match=r"line 3 is not text in utf-8.*--encoding=cp1252"):
        listed(photos, text.encode(encoding))
    for saved in (encoding, "utf-8-sig", "utf-16"):
        assert {*listed(photos, text.encode(saved), encoding=encoding).class_names} == {"dog", name}
    with pytest.raises(InputError, match="not a known encoding"):
        listed(photos, text, encoding="excel")


def test_an_oversized_manifest_is_refused(photos, monkeypatch):
    monkeypatch.setattr(tables, "MAX_TABLE_BYTES", 50)
    with pytest.raises(InputError, match="larger than"):
        listed(photos, MANIFEST)


def write_isic(folder, part, numbers):
    prefix = f"ISIC2018_Task3_{part}"
    write_images(folder, [f"{prefix}_Input/ISIC_{number}.jpg" for number in numbers])
    table = folder / f"{prefix}_GroundTruth" / f"{prefix}_GroundTruth.csv"
    table.parent.mkdir()
    rows = [f"ISIC_{number},{number % 2}.0,{1 - number % 2}.0" for number in numbers]
    table.write_text("\n".join(["image,NV,MEL", *rows]))
    return table


def test_isic_is_tested_on_a_fixed_fifth_unless_it_has_test_labels(tmp_path):
    table = write_isic(tmp_path, "Training", range(10))
    alone = load(tmp_path, dataset_name="isic2018")
    assert alone.class_names == ("MEL", "NV") and sorted(alone.test.labels) == [0, 1]
    assert contents(load(table)) == contents(alone)
    write_isic(tmp_path, "Test", range(11, 14))
    both = load(tmp_path)
    np.testing.assert_array_equal(both.train.labels, np.arange(10) % 2)
    assert both.test.labels.tolist() == [1, 0, 1]
