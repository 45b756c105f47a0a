"""Tasks and runs on tiny images, with a user's own parts."""

from filmfed import fl
from filmfed.imagesets import from_arrays
from tests import specs
from tests.fl import small

IMAGES = small.image_arrays()["x_test"]


def task_of(parts, **settings):
    config = small.config("unused", **{"adaptation": "film"} | settings)
    return specs.task_of(config, from_arrays(small.image_arrays()), parts=parts)


def train(folder, model=None, backbone=None, own_adaptation=None, **settings):
    config = small.config(folder, total_rounds=2, **settings)
    parts = {"model": model, "backbone": backbone, "adaptation": own_adaptation}
    return fl.train(config, from_arrays(small.image_arrays()), **parts)
