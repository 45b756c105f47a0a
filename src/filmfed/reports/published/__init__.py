"""The numbers that the two papers published, and how our runs compare."""
