import numpy as np
import pytest

from filmfed.centralized import ProbeConfig
from filmfed.centralized.learner import Job
from filmfed.centralized.run import learner_of
from filmfed.imagesets.dataset import Dataset, Split
from filmfed.imagesets.vectors import ArrayVectors
from tests.specs import spec_of, task_of

WIDTH, CLASSES = 24, 3


@pytest.fixture(scope="session")
def blobs():
    """Draws labelled vectors around one centre a class."""
    centres = np.random.default_rng(0).normal(size=(CLASSES, WIDTH))

    def draw(count, seed):
        labels = np.arange(count) % CLASSES
        spread = np.random.default_rng([1, seed]).normal(size=(count, WIDTH))
        return (centres[labels] + 0.7 * spread).astype(np.float32), labels

    return draw


@pytest.fixture(scope="session")
def dataset(blobs):
    train, test = (
        Split.whole(ArrayVectors(vectors), labels)
        for vectors, labels in (blobs(900, 0), blobs(150, 1))
    )
    return Dataset(train, ("a", "b", "c"), test=test)


@pytest.fixture(scope="session")
def public_path(blobs, tmp_path_factory):
    path = tmp_path_factory.mktemp("public") / "public.npy"
    np.save(path, blobs(1000, 2)[0])
    return str(path)


@pytest.fixture(scope="session")
def learner():
    """A method on some vectors, without a run folder."""

    def make(vectors, labels, **settings):
        config = ProbeConfig(**{"noise_seed": 0, "accountant": "rdp", **settings})
        train = Split.whole(ArrayVectors(vectors), labels)
        task = task_of(config, Dataset(train, ("a", "b", "c")))
        return learner_of(Job.of(spec_of(config), task, train))

    return make
