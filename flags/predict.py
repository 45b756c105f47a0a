"""`predict`."""

import csv
import sys

from filmfed import models
from filmfed.console import log
from filmfed.files import as_text_cell
from filmfed.flags.command import Command


def main(config: models.PredictConfig) -> None:
    """Prints each image's labels and their probabilities as CSV, and logs the guarantee."""
    predictions = models.predict(config)
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["image", "label", "probability"])
    for name, row, chosen in zip(
        predictions.names, predictions.probabilities, predictions.chosen(), strict=True
    ):
        labels = "|".join(predictions.class_names[index] for index in chosen)
        probabilities = "|".join(f"{row[index]:.4f}" for index in chosen)
        writer.writerow([as_text_cell(name), as_text_cell(labels), probabilities])
    log.info(predictions.privacy_statement)


COMMAND = Command(models.PredictConfig, main)
