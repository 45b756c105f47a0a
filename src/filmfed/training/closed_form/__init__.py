"""A linear head from a few private means over all records, for either engine."""
