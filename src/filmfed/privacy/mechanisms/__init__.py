"""Sampling, noise and their price: one file for each `Mechanism`."""
