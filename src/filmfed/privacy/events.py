"""Events of `dp_accounting` as JSON, so that a stored run can be priced again, or with others."""

import math
from typing import Any

import attrs
from dp_accounting import dp_event


def stored_event(event: Any) -> Any:
    """Returns the event's class, under "kind", and its fields."""
    if isinstance(event, dp_event.DpEvent):
        fields = attrs.asdict(event, recurse=False)
        return {"kind": type(event).__name__} | {k: stored_event(x) for k, x in fields.items()}
    if isinstance(event, list | tuple):
        return list(map(stored_event, event))
    return event


def restored_event(stored: Any) -> Any:
    """Returns the event of `dp_accounting` that `stored_event` turned into `stored`."""
    if isinstance(stored, dict):
        kinds = {kind.__name__: kind for kind in dp_event.DpEvent.__subclasses__()}
        fields = {name: restored_event(x) for name, x in stored.items() if name != "kind"}
        return kinds[stored["kind"]](**fields)
    if isinstance(stored, list):
        return list(map(restored_event, stored))
    return math.inf if stored == "inf" else stored
