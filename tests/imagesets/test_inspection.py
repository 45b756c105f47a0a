import shutil

import numpy as np
from PIL import Image

from filmfed.flags import launcher
from tests.imagesets.samples import write_images

FILES = ["train/ann/cat/a.png", "train/ann/dog/b.png", "train/bo/$dog^$/c.png", "test/cy/dog/d.png"]


def test_inspect_describes_the_data_and_finds_copies(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    photos = write_images(tmp_path / "photos", FILES)
    Image.new("RGB", (40, 30), "red").save(photos / "train/bo/$dog^$/red.png")
    shutil.copy(photos / FILES[0], photos / "train/bo/$dog^$/copy.png")
    Image.open(photos / FILES[1]).save(photos / "test/cy/dog/again.bmp")
    (photos / "notes.doc").touch()
    assert launcher.run(["inspect", "--data_path=photos"]) == 0
    text = capsys.readouterr().out.replace(f"{photos}/", "")
    for line in (
        "Data from folders: 5 train, 2 test images; 3 classes, one label each; 2 training clients.",
        "Clients: 2. Examples per client: least 2, median 2.5, most 3",
        "Left out: notes.doc",
        "in two splits: 1.",
        "train/ann/dog/b.png (train, client 'ann') = test/cy/dog/again.bmp (test, client 'cy')",
        "under two clients: 2.",
        "not private",
    ):
        assert line in text
    sheet = np.asarray(Image.open("samples.png").convert("RGB"))
    assert np.all(sheet == (255, 0, 0), axis=2).sum() > 100**2


def test_feature_vectors_get_no_sheet(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("set", x_train=np.eye(4), y_train=[[1, 1], [0, 0], [0, 1], [1, 0]])
    assert launcher.run(["inspect", "--data_path=set.npz"]) == 0
    assert "4 train feature vectors; 2 classes, multi-label" in capsys.readouterr().out
    assert not (tmp_path / "samples.png").exists()
