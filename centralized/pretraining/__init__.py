"""Feature extractors learned from public images, or from a single photograph."""
