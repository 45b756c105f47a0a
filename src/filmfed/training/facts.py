"""Gathers the public facts of a run from its data. Does not import TensorFlow."""

from collections.abc import Mapping, Sequence
from typing import Any

from filmfed.imagesets.dataset import Dataset
from filmfed.privacy.plan import Draw
from filmfed.privacy.public_facts import PublicFacts
from filmfed.runs.migrations.format_2 import has_old_draw


def draw_from(dataset: Dataset, resolved: Mapping[str, Any]) -> Draw:
    """Returns how a draw of this data's records is accounted, in a run that has resolved this."""
    if has_old_draw(resolved):
        return Draw.NONE
    return Draw.FROM_PUBLIC_DATA if dataset.is_public else Draw.FROM_PRIVATE_DATA


def public_facts(
    dataset: Dataset, population: int, draws: Sequence[str], *, turns_by_id: bool = False
) -> PublicFacts:
    """`draws` are those that the run made and that ε does not cover, after any of the reader."""
    return PublicFacts(
        population=population,
        class_names=tuple(dataset.class_names),
        task="multi_label" if dataset.multi_label else "single_label",
        pixel_max=dataset.train.source.pixel_max,
        draws=(*dataset.draws, *draws),
        turns_by_id=turns_by_id,
    )
