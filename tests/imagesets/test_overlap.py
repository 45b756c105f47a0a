import logging
from pathlib import Path

import numpy as np
import pytest

from filmfed.console import log
from filmfed.errors import InputError
from filmfed.imagesets.dataset import ArrayImages
from filmfed.imagesets.overlap import Sketch, refuse_overlap, sketch
from filmfed.imagesets.vectors import ArrayVectors
from filmfed.models.backbones.weight_files import ExtractorInfo, extractor_info, write_extractor

OLD_EXTRACTOR = Path(__file__).parents[1] / "stored/format_1/extractor/model.safetensors"


def whole(source):
    return source, np.arange(len(source))


def stored(path, hashes):
    info = ExtractorInfo(model_type="harm_rn18", width=2, image_size=8, data_sketch=hashes)
    write_extractor(path, {"bias": np.zeros(2, np.float32)}, info)
    return extractor_info(path).data_sketch


def test_one_copy_is_found_between_large_sets(tmp_path):
    public, private = np.random.default_rng(0).random((2, 21_000, 4))
    known = stored(tmp_path / "model", Sketch.of(*whole(ArrayVectors(public))))
    refuse_overlap(known, *whole(ArrayVectors(private)), "It")
    private[12_345] = public[7]
    with pytest.raises(InputError, match=r"holds 1 of the private .* example 12345"):
        refuse_overlap(known, *whole(ArrayVectors(private)), "It")


def test_only_images_of_one_colour_match_nothing():
    images = np.full((2, 16, 16, 3), (200, 30, 0), np.uint8)
    images[1, :, ::2] = 9
    source = ArrayImages(images)
    known = Sketch.of(*whole(source))
    refuse_overlap(known, source, np.array([0]), "It")
    with pytest.raises(InputError, match="voids"):
        refuse_overlap(known, source, np.array([1]), "It")


def test_the_sample_of_an_old_extractor_is_kept_and_pointed_out(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(log, "propagate", True)
    caplog.set_level(logging.WARNING, log.name)
    images = whole(
        ArrayImages(np.random.default_rng(0).integers(256, size=(1, 8, 8, 3), dtype="u1"))
    )
    old, new = extractor_info(OLD_EXTRACTOR).data_sketch, Sketch.of(*images)
    assert old.hashes.tolist() == [0xA9B359D14EE30F33]
    assert new.hashes.tolist() == [int(text, 16) for text in sketch(*images, 8)]
    refuse_overlap(old, *images, "It")
    assert "only a sample" in caplog.text
    continued = stored(tmp_path / "model", new | old)
    assert continued.is_sample and len(continued.hashes) == 2
