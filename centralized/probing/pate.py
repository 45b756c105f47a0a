"""PATE: private teachers label public examples through noisy votes, and a student learns those."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from filmfed.centralized.learner import Job, Learner
from filmfed.centralized.probing.config import ProbeConfig
from filmfed.centralized.probing.teachers import Lessons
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
from filmfed.training.identity import examples_digest
from filmfed.training.loop import Row

_ANSWERS = "answers"


class Pate(Learner):
    """One step, so that the answers are first written out together with the student."""

    config: ProbeConfig

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        config = self.config
        if job.classifier.multi_label:
            raise InputError("--method=pate needs one label an image.")
        self._queries = _public_queries(config, job.train)
        self._unscaled = ConfidentGnMax(
            queries=len(self._queries),
            answers=min(config.max_answers, len(self._queries)),
            threshold=config.vote_threshold * config.num_teachers,
            check_noise=config.threshold_noise_ratio,
            vote_noise=1.0,
        )
        self.full_batch_shares = self._unscaled.shares()
        self._answers = np.full(len(self._queries), NO_ANSWER)
        self._student: Weights = {}

    @functools.cached_property
    def aggregator(self) -> ConfidentGnMax:
        return self._unscaled.with_multipliers(
            [noise or 0 for noise in self.full_batch_multipliers()[1]]
        )

    def advance(self, index: int) -> Row:
        config, task = self.config, self.job.task
        lessons = Lessons(
            classifier=self.classifier,
            steps=config.teacher_steps,
            learning_rate=config.teacher_learning_rate,
            seed=config.seed,
            placement=task.placement,
            physical_batch_size=config.physical_batch_size,
        )
        private, queries = task.features(self.job.train), task.features(self._queries)
        votes = lessons.votes(private, queries, config.num_teachers)
        self._answers = self.aggregator.labels(votes, self.job.secret.branch("votes"))
        labelled = task.features(dataclasses.replace(self._queries, labels=self._answers))
        answered = np.flatnonzero(self._answers != NO_ANSWER)
        (self._student,) = lessons.taught(lessons.optimizer(labelled), [answered])
        return {"examples": config.teacher_steps * len(private)}

    def weights(self) -> Weights:
        return self._student

    def arrays(self) -> Arrays:
        return self._student | {_ANSWERS: self._answers}

    def load(self, arrays: Arrays, step: int) -> None:
        self._student = dict(arrays)
        self._answers = self._student.pop(_ANSWERS)

    def guarantee(self, segments: Sequence[int]) -> Guarantee | None:
        guarantee, paid = super().guarantee(segments), self.aggregator
        note = f"PATE, data-independent bound: {paid.answers} answers at σ = {paid.vote_noise:.4g}"
        if paid.threshold:
            note += f", and {paid.queries} checks at σ = {paid.check_noise:.4g}"
        return guarantee and guarantee.noting(f"{note}.")

    def fixed_facts(self) -> dict[str, Any]:
        return {"public_examples": examples_digest(self._queries)}

    def findings(self) -> dict[str, Any]:
        answered = int(np.sum(self._answers != NO_ANSWER))
        if not answered:
            log.warning("No query was answered, so the student is blank. Lower --vote_threshold.")
        return {"pate": {**dataclasses.asdict(self.aggregator), "answered": answered}}


def _public_queries(config: ProbeConfig, private: Split) -> Split:
    place = str(config.public_data_path)
    source, rows = load_unlabelled(
        place, config.public_split, download=config.download, pixel_max=config.pixel_max
    )
    if _kind(source) != _kind(private.source):
        raise InputError(
            f"--public_data_path holds {_kind(source)}, but the private data holds "
            f"{_kind(private.source)}."
        )
    rows = generator(config.seed, "queries").permutation(rows)[: config.max_queries]
    if config.clips:
        refuse_overlap(
            Sketch.of(source, rows), private.source, private.rows, f"The public set {place}"
        )
    return Split(source, rows, np.full(len(rows), NO_ANSWER))


def _kind(source: Source) -> str:
    return f"vectors of {source.width}" if isinstance(source, Vectors) else "images"
