"""Adam over every weight of a network, with batch statistics. Not private."""

import functools
import math

import numpy as np

from filmfed.backend import tf
from filmfed.centralized.pretraining.config import PretrainConfig
from filmfed.centralized.pretraining.objectives import Objective
from filmfed.errors import InputError
from filmfed.experiments.checkpoints import Arrays, Checkpoint
from filmfed.experiments.loop import Row
from filmfed.imagesets.dataset import Images, Split
from filmfed.keys import generator
from filmfed.models.backbone import Architecture, Outline
from filmfed.models.devices import Placement
from filmfed.models.layers import Layers
from filmfed.models.store import Weights
from filmfed.threads import core_count, map_ahead

# A step of the run is a row of metrics and a chance to stop. An epoch can take hours.
UPDATES_A_STEP = 20
_STATISTICS_RATE = 0.1


class Batches:
    """Shuffled batches of views. Each is a function of its number, so a resumed run repeats it."""

    def __init__(
        self, images: Images, split: Split, objective: Objective, size: int, config: PretrainConfig
    ) -> None:
        self._images, self._split, self._objective = images, split, objective
        self._image_size, self._seed = size, config.seed
        self.size = min(config.batch_size, len(split))
        self.per_epoch = len(split) // self.size
        self.count = config.epochs * self.per_epoch
        self._order = functools.lru_cache(2)(
            lambda epoch: generator(config.seed, "order", epoch).permutation(len(split))
        )

    def read(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        epoch, index = divmod(number, self.per_epoch)
        batch = self._split.subset(self._order(epoch)[index * self.size : (index + 1) * self.size])
        rng = generator(self._seed, "views", number)
        views = [
            np.asarray(view)
            for row in batch.rows.tolist()
            for view in self._objective.views(self._images.image(row), self._image_size, rng)
        ]
        return np.stack(views), batch.labels.astype(np.int32)


class Pretrainer:
    """A `Trainer` for `run_steps`. What `start` lacks of the objective's head begins at random."""

    def __init__(
        self,
        architecture: Architecture,
        objective: Objective,
        start: Weights,
        batches: Batches,
        config: PretrainConfig,
        placement: Placement,
    ) -> None:
        self._architecture, self._objective, self._batches = architecture, objective, batches
        self._weight_decay = config.weight_decay
        self.total_steps = math.ceil(batches.count / UPDATES_A_STEP)
        head = Outline.of(objective.head, architecture.outline.output_shape)
        specs = architecture.outline.specs | head.specs
        values = head.random_weights(config.seed) | start
        self._variables = {
            name: tf.Variable(values[name], trainable=spec.role != "statistic")
            for name, spec in specs.items()
        }
        self._trained = [variable for variable in self._variables.values() if variable.trainable]
        rate = tf.keras.optimizers.schedules.CosineDecay(config.learning_rate, batches.count)
        self._optimizer = tf.keras.optimizers.Adam(rate, epsilon=1e-8, jit_compile=False)
        self._optimizer.build(self._trained)
        self._update = placement.compile(self._one_update)

    def _one_update(self, views: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        statistics: dict[str, tf.Tensor] = {}
        with tf.GradientTape() as tape:
            layers = Layers(None, self._variables, batch_statistics=statistics)
            features = self._architecture(layers, tf.cast(views, tf.float32) / 255)
            loss = self._objective.loss(self._objective.head(layers, features), labels)
        gradients = tape.gradient(loss, self._trained, unconnected_gradients="zero")
        self._optimizer.apply_gradients(
            (gradient + self._weight_decay * weight, weight)
            for gradient, weight in zip(gradients, self._trained, strict=True)
        )
        # A plain mean at first, so that a short run does not keep the starting statistics.
        rate = tf.maximum(1 / tf.cast(self._optimizer.iterations, tf.float32), _STATISTICS_RATE)
        for name, value in statistics.items():
            self._variables[name].assign_add(rate * (value - self._variables[name]))
        return loss

    def step(self, index: int) -> Row:
        numbers = range(self._batches.count)[index * UPDATES_A_STEP :][:UPDATES_A_STEP]
        batches = map_ahead(self._batches.read, numbers, max(1, core_count() // 2))
        try:
            loss = float(np.mean([self._update(*batch) for batch in batches]))
        except tf.errors.ResourceExhaustedError:
            raise InputError(
                "A batch does not fit in memory. Lower --batch_size, --image_size or --width."
            ) from None
        if not math.isfinite(loss):
            raise InputError("The loss is no longer finite. Lower --learning_rate.")
        return {
            "epochs_done": round(numbers.stop / self._batches.per_epoch, 4),
            "images": len(numbers) * self._batches.size,
            "train_loss": loss,
        }

    def weights(self) -> Weights:
        return {name: variable.numpy() for name, variable in self._variables.items()}

    def _whole_state(self) -> dict[str, tf.Variable]:
        moments = enumerate(self._optimizer.variables)
        return self._variables | {f"optimizer/{index}": variable for index, variable in moments}

    def state(self) -> tuple[Arrays, Arrays]:
        return {name: variable.numpy() for name, variable in self._whole_state().items()}, {}

    def restore(self, checkpoint: Checkpoint) -> None:
        for name, variable in self._whole_state().items():
            variable.assign(checkpoint.arrays[name])
