"""`train --method=auto`: a method and its settings, from the flags and public facts alone."""

from filmfed.imagesets.dataset import Dataset
from filmfed.imagesets.few_shot import drawn
from filmfed.imagesets.partition import tested_examples
from filmfed.spec.auto.choice import (
    TEST_FRACTION,
    Choice,
    feature_shape,
    prefer_head,
    prefer_layer_vote,
    prefer_refinement,
    reason_against_closed_form,
    signal_of,
)
from filmfed.spec.run import CentralSpec


def choose(choice: Choice, dataset: Dataset) -> None:
    """Fills the choice in, for a run on this data."""
    spec: CentralSpec = choice.spec()
    examples = len(drawn(dataset, spec.examples, spec.seed))
    if not (dataset.test or spec.examples.draws):
        is_given = choice.is_given("test_fraction")
        fraction = (spec.examples.test_fraction or 0.0) if is_given else TEST_FRACTION
        if held_out := int(tested_examples(dataset, fraction).sum()):
            choice.prefer("the data has no test split.", test_fraction=fraction)
            examples = max(1, examples - held_out)
    prefer_head(choice)

    shape = feature_shape(spec.model.backbone, dataset)
    if choice.spec().model.adaptation.adapts_backbone:
        choice.set("the backbone is adapted.", method="dp_sgd")
    elif given := choice.given_only_for({"method": "dp_sgd"}, {"method": "closed_form"}):
        choice.set(f"you gave --{given[0]}.", method="dp_sgd")
    elif reason := reason_against_closed_form(shape):
        choice.set(f"{reason}.", method="dp_sgd")
    else:
        choice.set("it has nothing to tune, and is calibrated.", method="closed_form")
        prefer_layer_vote(choice, dataset)
        weights = shape[0] * dataset.num_classes
        prefer_refinement(choice, signal_of(spec, "example", examples, weights))
