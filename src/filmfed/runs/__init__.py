"""Run folders, what may leave them, and accounts across runs. Nothing here is public."""
