"""Canaries, and the lower bound on ε that they give."""
