"""Measurements of speed, memory and accuracy. Run each as `./run python -m benchmarks.NAME`."""
