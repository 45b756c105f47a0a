"""Scores of a model on held-out data: one file for each `Evaluator`. None has noise."""
