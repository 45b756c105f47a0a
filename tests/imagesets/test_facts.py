"""No one record changes how the others are read, and a flag can give each fact."""

import numpy as np
import pytest
from PIL import Image

from filmfed.errors import InputError
from filmfed.flags import launcher
from filmfed.imagesets import from_arrays
from tests.imagesets.samples import load, noise, pixels_of, write_images

PIXELS, LABELS = noise(0, (4, 5, 5, 3)), [0, 1, 1, 0]
NAMES = ["a.png", "b.png", "c.png"]


def read(images, **options):
    return from_arrays({"x_train": images, "y_train": LABELS}, **options).train


def listed(folder, text, **settings):
    write_images(folder, NAMES)
    (folder / "list.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load(folder / "list.csv", **settings)


@pytest.mark.parametrize(
    ("images", "peak"),
    [(PIXELS.astype(np.uint16), 256), (PIXELS // 128 * 1.0, 2), (PIXELS.astype(int) // 128, 2)],
)
def test_one_brighter_image_does_not_rescale_the_others(images, peak):
    brighter = images.copy()
    brighter[3, 0, 0] = peak
    with pytest.raises(InputError, match=rf"image 3 reaches {peak}\. .*--pixel_max"):
        read(brighter)
    before, after = (pixels_of(read(x, pixel_max=peak))[:3] for x in (images, brighter))
    np.testing.assert_array_equal(before, after)
    np.testing.assert_array_equal(after, np.rint(images[:3] * (255 / peak)))


def test_a_black_image_fits_any_range():
    images = PIXELS.astype(np.uint16) * 257
    images[0] = 0
    assert read(images).source.pixel_max == 65535


@pytest.mark.parametrize(
    ("images", "pixel_max", "message"),
    [
        (PIXELS * 1.0, 100, "outside --pixel_max=100"),
        (PIXELS * np.nan, 255, "runs from nan"),
        (PIXELS + 0.5, None, "range is unclear"),
        (PIXELS * 1.0, 0, "--pixel_max must be at least"),
    ],
)
def test_pixels_outside_the_range_are_refused(images, pixel_max, message):
    with pytest.raises(InputError, match=message):
        read(images, pixel_max=pixel_max)


@pytest.mark.parametrize(
    "text",
    [
        "path,label\na.png,x|y\nb.png,y\nc.png,x",
        "path,label,client\na.png,x|y,u\nb.png,,u\nc.png,x,v",
        "path,x,y\na.png,1,1\nb.png,0,1\nc.png,1,0",
    ],
)
def test_one_image_or_client_does_not_make_the_task_multi_label(tmp_path, text):
    with pytest.raises(InputError, match=r"a\.png has 2 labels.*--task=multi_label"):
        listed(tmp_path, text)
    with pytest.raises(InputError, match=r"--task=single_label.*a\.png has 2 labels"):
        listed(tmp_path, text, task="single_label")
    assert listed(tmp_path, text, task="multi_label").train.labels[0].tolist() == [1, 1]


def test_flags_give_the_task_and_the_classes(tmp_path):
    text = 'path,label\na.png,x\nb.png,"y, z"\nc.png,x'
    dataset = listed(tmp_path, text, classes='"y, z", w, x')
    assert dataset.class_names == ("y, z", "w", "x")
    assert dataset.train.labels.tolist() == [2, 0, 2]
    several = listed(tmp_path, text.removesuffix("x"), classes='w,"y, z",x', task="multi_label")
    assert several.train.labels.tolist() == [[0, 0, 1], [0, 1, 0], [0, 0, 0]]
    whole = listed(tmp_path, text, task="multi_label", label_separator="")
    assert whole.train.labels.tolist()[1] == [0, 1]
    np.savez(tmp_path / "one_hot", x_train=PIXELS, y_train=np.eye(2)[LABELS])
    assert load(tmp_path / "one_hot.npz", task="single_label").train.labels.tolist() == LABELS


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"classes": "v,w"}, "not in --classes, such as 'x'. Nothing is left"),
        ({"classes": "x,y,x"}, "each class once"),
        ({"use_fine_grained_labels": True}, "is for FLAIR"),
        ({"label_column": "kind"}, "no kind column among: path, label"),
    ],
)
def test_a_flag_that_does_not_fit_the_data_is_refused(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        listed(tmp_path, "path,label\na.png,x\nb.png,y", **settings)


def test_one_row_neither_respells_nor_swallows_the_others(tmp_path):
    mixed = "path,label,client\na.png,x,é\nb.png,y,u\n".encode() + "c.png,y,ü".encode("cp1252")
    with pytest.raises(InputError, match="line 4 is not text in utf-8"):
        listed(tmp_path, mixed)
    with pytest.raises(InputError, match="line 2 opens a quote"):
        listed(tmp_path, 'path,label,note\na.png,x,"big\nb.png,y,\nc.png,x,5" wide')
    assert len(listed(tmp_path, 'path,label,note\na.png,x,"two\nlines"\nb.png,y,').train) == 2


def test_a_new_run_asks_for_the_range_of_dim_16_bit_images(tmp_path, capsys):
    for name in "ab":
        (tmp_path / "scans" / name).mkdir(parents=True)
        Image.fromarray(np.full((8, 8), 4000, "u2")).save(tmp_path / "scans" / name / "0.png")
    line = "train --model_type=pixels --image_size=8 --adaptation=head --epsilon=inf --epochs=1"
    words = [*line.split(), f"--data_path={tmp_path / 'scans'}", f"--output_dir={tmp_path / 'run'}"]
    assert launcher.run(words) == 2
    assert "reaches only 4000" in capsys.readouterr().err.splitlines()[-1]
    assert launcher.run([*words, "--pixel_max=4095"]) == 0
