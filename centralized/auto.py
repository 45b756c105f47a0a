"""`train --method=auto`: a method and its settings, from the flags and public facts alone."""

import dataclasses

from filmfed.centralized.config import TrainConfig
from filmfed.centralized.learner import drawn
from filmfed.imagesets.dataset import Dataset
from filmfed.imagesets.partition import tested_examples
from filmfed.training import choice as heads
from filmfed.training.choice import Choice

_OF_DESCENT = (
    *("epochs", "batch_size", "learning_rate", "optimizer", "momentum", "l2_norm_clip", "augment"),
    *("centring_share", "mechanism", "tune_trials", "audit"),
)


def choose(config: TrainConfig, dataset: Dataset) -> Choice:
    choice, examples = Choice(config), len(drawn(config, dataset))
    if not (dataset.test or config.examples_per_class or config.num_examples):
        fraction = config.test_fraction if config.is_given("test_fraction") else heads.TEST_FRACTION
        if held := int(tested_examples(dataset, fraction).sum()):
            choice.prefer("the data has no test split.", test_fraction=fraction)
            examples = max(1, examples - held)
    choice.prefer("it is the quickest, and takes the least noise.", adaptation="head")
    config = dataclasses.replace(config, **choice.flags)

    shape = heads.feature_shape(config, dataset)
    if config.chosen_adaptation().adapts_backbone:
        choice.set("the backbone is adapted.", method="dp_sgd")
    elif given := [name for name in _OF_DESCENT if config.is_given(name)]:
        choice.set(f"you gave --{given[0]}.", method="dp_sgd")
    elif not heads.fits_closed_form(shape):
        choice.set("the features are too many for a closed form.", method="dp_sgd")
    else:
        choice.set("it has nothing to tune, and is calibrated.", method="closed_form")
        budget, size = config.for_population(examples), shape[0] * dataset.num_classes
        heads.prefer_refinement(choice, heads.signal_of(budget, "example", examples, size))
    return choice
