"""FLAIR, in each form that it is published or converted to."""
