"""The life of a training run, grids of runs, and workers. Nothing here is public."""
