"""Writes a practice folder of images, `photos/USER/CLASS/NUMBER.png`, for the first tutorial.

The images are the handwritten digits that ship with scikit-learn, and the users are made up.
`--users=400` adds a hundred users to the first 300, as a month of growth would.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

IMAGES_PER_USER = 4
NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--users", type=int, default=300, choices=range(1, 441), metavar="1..440")
users = parser.parse_args().users
if set(Path("photos").glob("*")) - set(Path("photos").glob("user[0-9][0-9][0-9]")):
    parser.error("The folder photos holds other images. Move it, so that the two are not mixed.")

digits = load_digits()
order = np.random.default_rng(0).permutation(len(digits.images))


def save(index: int, path: Path) -> None:
    """Saves one digit as dark ink on white. Its ink runs from 0 to 16."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.uint8(255 - digits.images[index] * 255 / 16)).save(path)


for place, index in enumerate(order[: users * IMAGES_PER_USER]):
    user, name = f"user{place // IMAGES_PER_USER:03}", NAMES[digits.target[index]]
    save(index, Path("photos", user, name, f"{place}.png"))

for index in order[-3:]:  # No user holds these.
    save(index, Path("new_photos", f"{NAMES[digits.target[index]]}.png"))

print(f"Wrote {users * IMAGES_PER_USER:,} images of {users} users to photos, and 3 to new_photos.")
