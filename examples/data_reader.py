"""Trains on data in a form of your own: a zip archive of images named USER_LABEL_NUMBER.png."""

import io
import zipfile

import numpy as np
from PIL import Image

from filmfed import fl, imagesets


def read_zip(path, settings):
    images, labels, users = [], [], []
    with zipfile.ZipFile(path) as archive:
        for name in sorted(archive.namelist()):
            user, label, _ = name.split("_")
            images.append(Image.open(io.BytesIO(archive.read(name))))
            labels.append(int(label))
            users.append(user)
    arrays = {"x_train": np.stack(images), "y_train": np.array(labels), "client_train": users}
    return imagesets.from_arrays(arrays)


def is_zip(path, dataset_name):
    return path.suffix == ".zip"


imagesets.register_reader(imagesets.Reader(form="a zip archive", read=read_zip, recognises=is_zip))

rng = np.random.default_rng(0)
with zipfile.ZipFile("photos.zip", "w") as archive:  # Made up: class 0 is dark, and 1 is bright.
    for number in range(200):
        user, label = number // 4, number % 2
        pixels = 128 * label + rng.integers(128, size=(8, 8))
        with archive.open(f"user{user}_{label}_{number}.png", "w") as file:
            Image.fromarray(np.uint8(pixels)).save(file, "PNG")

config = fl.FederatedConfig(
    data_path="photos.zip",
    model_type="pixels",
    image_size=8,
    adaptation="head",
    epsilon=8,
    total_rounds=5,
)
result = fl.train(config)
print(f"Trained with ε = {result['privacy']['epsilon']:.2f}")
