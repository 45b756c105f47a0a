"""PATE: private teachers label public examples through noisy votes, and a student learns those."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from filmfed.centralized.learner import Job, Learner
from filmfed.centralized.probing.teachers import FullBatchTrainer
from filmfed.centralized.probing.voting import NO_ANSWER, ConfidentGnMax
from filmfed.console import log
from filmfed.errors import InputError
from filmfed.imagesets.dataset import Source, Split, Vectors
from filmfed.imagesets.loading import load_unlabelled
from filmfed.imagesets.overlap import Sketch, refuse_overlap
from filmfed.keys import generator
from filmfed.models.weights import Weights
from filmfed.privacy.guarantee import Guarantee
from filmfed.runs.checkpoints import Arrays
from filmfed.spec.groups import PateSettings
from filmfed.spec.run import CentralSpec
from filmfed.training.identity import examples_digest
from filmfed.training.loop import Row

_ANSWERS = "answers"


class Pate(Learner):
    """PATE as a single step, so that the answers are first stored together with the student."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        assert isinstance(job.spec.method, PateSettings)
        self._settings = settings = job.spec.method
        if job.classifier.multi_label:
            raise InputError("--method=pate needs one label per image.")
        self._queries = _public_queries(job.spec, settings, job.train)
        self._unscaled = ConfidentGnMax(
            queries=len(self._queries),
            answers=min(settings.max_answers, len(self._queries)),
            threshold=settings.vote_threshold * settings.num_teachers,
            check_noise=settings.threshold_noise_ratio,
            vote_noise=1.0,
        )
        self.full_batch_shares = self._unscaled.shares()
        self._answers = np.full(len(self._queries), NO_ANSWER)
        self._student: Weights = {}

    @functools.cached_property
    def aggregator(self) -> ConfidentGnMax:
        """The noisy vote, with the noise that the plan gives it."""
        return self._unscaled.with_multipliers(
            [noise or 0 for noise in self.full_batch_multipliers()[1]]
        )

    def advance(self, index: int) -> Row:
        """Trains the teachers, labels the queries by their votes, and trains the student."""
        settings, task = self._settings, self.job.task
        trainer = FullBatchTrainer(
            classifier=self.classifier,
            steps=settings.teacher_steps,
            learning_rate=settings.teacher_learning_rate,
            seed=self.job.spec.seed,
            placement=task.placement,
            physical_batch_size=task.execution.physical_batch_size,
        )
        private, queries = task.features(self.job.train), task.features(self._queries)
        votes = trainer.votes(private, queries, settings.num_teachers)
        self._answers = self.aggregator.labels(votes, self.job.secret.branch("votes"))
        labelled = task.features(dataclasses.replace(self._queries, labels=self._answers))
        answered = np.flatnonzero(self._answers != NO_ANSWER)
        (self._student,) = trainer.train(trainer.optimizer(labelled), [answered])
        return {"examples": settings.teacher_steps * len(private)}

    def weights(self) -> Weights:
        """Returns the student's weights."""
        return self._student

    def arrays(self) -> Arrays:
        """Returns the student's weights and the released answers."""
        return self._student | {_ANSWERS: self._answers}

    def load(self, arrays: Arrays, step: int) -> None:
        """Restores the student and the answers."""
        self._student = dict(arrays)
        self._answers = self._student.pop(_ANSWERS)

    def guarantee(self, segments: Sequence[int]) -> Guarantee | None:
        """Returns the guarantee, with a note of the answers and checks that it covers."""
        if not (guarantee := super().guarantee(segments)):
            return None
        paid = self.aggregator
        note = f"PATE, data-independent bound: {paid.answers} answers at σ = {paid.vote_noise:.4g}"
        if paid.threshold:
            note += f", and {paid.queries} checks at σ = {paid.check_noise:.4g}"
        return guarantee.noting(f"{note}.")

    def fixed_facts(self) -> dict[str, Any]:
        """Returns a digest of the public examples."""
        return {"public_examples": examples_digest(self._queries)}

    def findings(self) -> dict[str, Any]:
        """Returns the aggregator's settings, and how many queries it answered."""
        answered = int(np.sum(self._answers != NO_ANSWER))
        if not answered:
            log.warning(
                "No query was answered, so the student is untrained. Lower --vote_threshold."
            )
        return {"pate": {**dataclasses.asdict(self.aggregator), "answered": answered}}


def _public_queries(spec: CentralSpec, settings: PateSettings, private: Split) -> Split:
    place = str(settings.public_data_path)
    source, rows = load_unlabelled(
        place, settings.public_split, download=spec.data.download, pixel_max=spec.data.pixel_max
    )
    if _kind(source) != _kind(private.source):
        raise InputError(
            f"--public_data_path holds {_kind(source)}, but the private data holds "
            f"{_kind(private.source)}."
        )
    rows = generator(spec.seed, "queries").permutation(rows)[: settings.max_queries]
    if spec.privacy:
        refuse_overlap(
            Sketch.of(source, rows), private.source, private.rows, f"The public set {place}"
        )
    return Split(source, rows, np.full(len(rows), NO_ANSWER))


def _kind(source: Source) -> str:
    return f"vectors of {source.width}" if isinstance(source, Vectors) else "images"
