"""Explains those of the field's terms that a report uses, and no others."""

import pandas as pd

_ADAPTATIONS = {
    "head": ("Head", "trains only the classifier, on a frozen backbone."),
    "film": ("FiLM", "trains the classifier, and the scales and offsets of normalization layers."),
    "lora": ("LoRA", "trains the classifier, and low-rank adapters in the backbone."),
    "all": ("All", "trains every weight."),
}


def terms(settings: pd.DataFrame) -> dict[str, str]:
    """Returns each term that these settings bring up, with the rest of a sentence on it."""
    found = {}
    if settings.delta.notna().any():
        found["True ε"] = "is the guarantee of the model that was trained, rounded up."
    if settings.hypothetical_epsilon.notna().any():
        found["Hypothetical ε"] = (
            "belongs to a larger deployment whose noise a run copied, and is no guarantee for "
            "that run's model."
        )
    if settings.shots.notna().any():
        found["Shots"] = "are the training examples of each class."
    used = set(settings.adaptation)
    return found | dict(term for name, term in _ADAPTATIONS.items() if name in used)
