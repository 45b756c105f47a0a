"""Many models, each on a coin-flip half of one pool of examples, trained in blocks."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from filmfed.centralized.attacks.lira import confidence
from filmfed.centralized.dp_sgd import DpSgd
from filmfed.centralized.learner import Job
from filmfed.centralized.methods.descent import Descent
from filmfed.centralized.training import training_examples
from filmfed.devices.feeds.inputs import Inputs
from filmfed.errors import InputError
from filmfed.imagesets.dataset import Dataset
from filmfed.imagesets.loading import given_or_loaded
from filmfed.keys import generator
from filmfed.memory import require_memory
from filmfed.models.prediction import Predictor
from filmfed.runs.checkpoints import Arrays, Checkpoint
from filmfed.spec.run import CentralSpec, Execution
from filmfed.training.loop import Row
from filmfed.training.task import Task

_MODELS_PER_BLOCK = 8
_BYTES_PER_SCORE = 32


class ShadowModels:
    """Each model is what `train` would make of half the pool, with noise of its own.

    Attributes:
      pool: Twice as many examples as one model expects.
      members: [models, pool], which examples each model trains on.
      recipe: The sampler, noise and optimizer of every model.
      blocks: The models that train together.
    """

    def __init__(
        self,
        spec: CentralSpec,
        execution: Execution,
        dataset: Dataset | None,
        resolved: Mapping[str, Any],
    ) -> None:
        """`resolved` is what the attack worked out when it first began."""
        dataset = given_or_loaded(dataset, spec.data)
        if dataset.multi_label:
            raise InputError("The attack needs one label per image. Pick one with --binary_label.")
        try:
            self.pool = training_examples(spec, dataset, resolved, times=2)
        except InputError as error:
            raise InputError(f"The attack draws twice the examples asked for. {error}") from None
        if len(self.pool) < 2:
            raise InputError("The attack needs at least 2 training examples.")
        half = self.pool.subset(np.arange(len(self.pool) // 2))
        scores = (spec.shadow_models + 1) * len(self.pool)
        require_memory(_BYTES_PER_SCORE * scores, f"--shadow_models={spec.shadow_models}")
        self.task = Task(spec.model, dataset, execution, seed=spec.seed, private=bool(spec.privacy))
        self.recipe = Descent(Job.of(spec, self.task, half))
        count = spec.shadow_models + 1
        self.members = generator(spec.seed, "members").random((count, len(self.pool))) < 0.5
        self.blocks = np.split(np.arange(count), range(_MODELS_PER_BLOCK, count, _MODELS_PER_BLOCK))

    @functools.cached_property
    def inputs(self) -> Inputs:
        """The pool, as the attacker queries it."""
        return self.task.inputs(self.pool)

    @functools.cached_property
    def _optimizer(self) -> DpSgd:
        augment = self.task.spec.augment
        inputs = self.task.inputs(self.pool, training=True) if augment else self.inputs
        return self.recipe.optimizer(inputs, many_models=True)

    @functools.cached_property
    def _predictor(self) -> Predictor:
        return self.task.predictor(self.task.classifier)

    def train_block(self, block: int) -> Arrays:
        """Trains one block of models, and returns two arrays of [models, pool].

        They are each model's "confidence" in each example, and whether it is "right" about it.
        """
        members = [np.flatnonzero(self.members[model]) for model in self.blocks[block]]
        start = self.task.classifier.initial_weights(self.task.seed)
        state = self._optimizer.start(start, len(members))
        for _ in range(self.recipe.steps):
            state, _ = self._optimizer.step(state, members, stream=block)
        labels = self.pool.labels
        confidences, right = [], []
        for weights in self._optimizer.models(state):
            logits = self._predictor.logits(weights, self.inputs)
            confidences.append(confidence(logits, labels))
            right.append(logits.argmax(1) == labels)
        if not np.isfinite(confidences).all():
            raise InputError("A model's outputs are not finite. Lower --learning_rate.")
        return {"confidence": np.array(confidences), "right": np.array(right)}


class Collector:
    """The `Trainer` whose steps are blocks. `train_blocks` yields their results in order.

    Attributes:
      found: The arrays of `ShadowModels.train_block`, for all models.
    """

    def __init__(
        self, shadows: ShadowModels, train_blocks: Callable[[Sequence[int]], Iterator[Arrays]]
    ) -> None:
        self._shadows, self._train_blocks = shadows, train_blocks
        self._results: Iterator[Arrays] | None = None
        shape = shadows.members.shape
        self.found: Arrays = {"confidence": np.zeros(shape), "right": np.zeros(shape, bool)}

    def step(self, index: int) -> Row:
        """Records the next block's results, and returns its metrics."""
        shadows, recipe = self._shadows, self._shadows.recipe
        if self._results is None:
            self._results = self._train_blocks(range(index, len(shadows.blocks)))
        models = shadows.blocks[index]
        for name, values in next(self._results).items():
            self.found[name][models] = values
        examples = shadows.members[models].sum() * recipe.sampler.rate * recipe.steps
        return {"models": int(models[-1]) + 1, "examples": round(examples)}

    def state(self) -> tuple[Arrays, Arrays]:
        """Returns the results so far, and no secrets."""
        return self.found, {}

    def restore(self, checkpoint: Checkpoint) -> None:
        """Takes the results that a checkpoint holds."""
        self.found = {name: values.copy() for name, values in checkpoint.arrays.items()}
