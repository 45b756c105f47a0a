"""A cohort's summed updates, from the engine and from plain SGD."""

import copy
import dataclasses

import numpy as np

from filmfed import fl
from filmfed.backend import tf
from filmfed.fl.engine.partial_sums import ClippedSum
from filmfed.fl.round import ClientSide
from filmfed.fl.simulation import Simulation, local_trainer
from filmfed.fl.tff_bridge.users_aggregator import UsersAggregation
from filmfed.imagesets import from_arrays
from filmfed.imagesets.partition import federate
from tests.fl import small
from tests.specs import spec_of, task_of


class Bench:
    """Sums the unclipped updates of a cohort, from a head that is not zero."""

    def __init__(self, dataset, placement=None, clip=1e6, at_once=True, **settings):
        self.config = small.config("unused", **{"client_learning_rate": 0.1} | settings)
        self.spec = spec_of(self.config)
        self.task = task_of(self.config, dataset, placement=placement)
        self.federation = federate(dataset, self.spec.clients, 0)
        self.weights = self.task.classifier.initial_weights()
        self.weights["head.weight"] += np.random.default_rng(0).normal(
            0, 0.1, self.weights["head.weight"].shape
        )
        self.simulation = Simulation(self.spec, self.federation, self.task, self.task.classifier)
        training, encoding = self.simulation.training, self.simulation.encoding()
        summation, for_aggregator = ClippedSum(encoding.encoded), [tf.constant(clip, tf.float32)]
        self.aggregation = None
        if not at_once:
            self.aggregation = UsersAggregation(fl.tff.aggregators.SumFactory(), encoding.encoded)
            summation, for_aggregator = self.aggregation.summation, self.aggregation.broadcast()
        self.program = ClientSide(training, encoding, summation)
        weights = tf.nest.map_structure(tf.constant, self.weights)
        self.broadcast = fl.Broadcast(
            weights, training.shared.zeros(), tf.zeros([]), for_aggregator
        )
        self.trainer = self.new_trainer()

    def new_trainer(self, **changes):
        """`changes` are to the `Execution`, such as its `physical_batch_size`."""
        task, federation = copy.copy(self.task), self.federation
        task.execution = dataclasses.replace(task.execution, **changes)
        simulation = dataclasses.replace(self.simulation, task=task)
        client = self.spec.rounds.client
        return local_trainer(simulation, self.program, client, federation.train, federation.clients)

    def total(self, cohort, trainer=None, round_index=0):
        cohort = np.array(cohort, int)
        total, _ = (trainer or self.trainer).train(round_index, cohort, self.broadcast, {})
        return self.aggregation.release(total) if self.aggregation else total.sums

    def alone(self, client):
        """Plain SGD with a gradient tape, on the batches that the schedule gives."""
        local = self.spec.rounds.client
        classifier, split = self.task.classifier, self.federation.train
        inputs = self.task.inputs(split, training=True)
        weights = {name: tf.Variable(value) for name, value in self.weights.items()}
        for step in self.trainer.schedule.steps(np.array([client]), 0):
            with tf.GradientTape() as tape:
                logits = classifier.logits(
                    weights, tf.constant(inputs.read(step.positions, step.keys))
                )
                loss = tf.reduce_mean(classifier.loss(split.labels[step.positions], logits))
            for name, gradient in tape.gradient(loss, weights).items():
                pull = local.proximal_strength * (weights[name] - self.weights[name])
                clipped = tf.clip_by_norm(gradient, local.clipnorm)
                weights[name].assign_sub(local.learning_rate * (clipped + pull))
        return {name: value.numpy() - self.weights[name] for name, value in weights.items()}

    def one_at_a_time(self, cohort):
        updates = [self.alone(client) for client in cohort]
        return {name: sum(update[name] for update in updates) for name in self.weights}


def images():
    return from_arrays(small.image_arrays())
