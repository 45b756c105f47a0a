"""Run folders, checkpoints, grids of runs and workers. Nothing here is public."""
