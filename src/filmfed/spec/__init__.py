"""One description of a run, and its resolution from flags. Nothing here is public."""
