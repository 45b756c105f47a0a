"""The TFF `LearningProcess` of a config, for a loop of the user's own."""

import math
from typing import Any

from filmfed.errors import InputError
from filmfed.fl.tff_bridge.optimizer import build_server_optimizer
from filmfed.fl.tff_bridge.private_mean import private_mean_factory
from filmfed.fl.tff_bridge.process import learning_process
from filmfed.fl.tff_bridge.runtime import tff
from filmfed.layout import Layout
from filmfed.models.backbones.backbone import load_backbone
from filmfed.models.catalog import HUB
from filmfed.models.classifier import Classifier
from filmfed.models.own.checks import check_whole_model
from filmfed.models.parts import ModelParts
from filmfed.privacy.secret import Secret
from filmfed.spec.configs.federated import FederatedConfig
from filmfed.spec.plans import federated_plan
from filmfed.spec.request import Request
from filmfed.spec.run import FederatedSpec

_ONLY_IN_TRAIN = ("client_rule", "compression", "client_dropout")


def build_learning_process(
    config: FederatedConfig,
    *,
    num_classes: int,
    population: int,
    multi_label: bool = False,
    model: Any = None,
    aggregator: Any = None,
    server_optimizer: Any = None,
) -> Any:
    """Returns the process that `train` runs under `engine="tff"`, for your own loop.

    You draw the cohorts, so the guarantee holds only if you draw them as the config's sampler
    does. With noise, `next` refuses to go past the config's rounds. The metrics under "clients"
    have no noise, and are outside the guarantee.

    Args:
      config: The model, the local training, the server and the budget.
      num_classes: The model's outputs.
      population: The clients for whom the noise is calibrated.
      multi_label: Whether a label is a row of zeros and ones.
      model: A Keras model from images, [batch, side, side, 3] with pixels from 0 to 255, to
        logits, in place of the config's. The process trains a copy of its trainable weights, and
        `get_model_weights` gives them in their order.
      aggregator: A TFF aggregation factory, in place of the config's mechanism.
      server_optimizer: A `tff.learning.optimizers.Optimizer`, in place of the config's.

    Returns:
      A `tff.learning.templates.LearningProcess`. A client's data is a `tf.data.Dataset` of
      batches: uint8 images of shape [batch, side, side, 3] at the model's side, and int32 labels.
    """
    own = {"model": model, "aggregator": aggregator, "server_optimizer": server_optimizer}
    if aggregator is not None and not config.is_given("noise_multiplier"):
        config = config.changed(epsilon=math.inf)  # It takes the place of any mechanism.
    request = Request("fl-train", config, frozenset(x for x in own if own[x] is not None))
    spec: FederatedSpec = request.spec
    if spec.model.backbone.model_type == HUB or spec.closed_form or request.is_automatic:
        raise InputError("A hub model, auto and the closed-form head run only through `train`.")
    if given := [name for name in _ONLY_IN_TRAIN if config.is_given(name)]:
        raise InputError(f"--{given[0]} runs only through `train`.")
    classifier = _classifier(spec, ModelParts(model=model), num_classes, multi_label)
    plan = None
    if aggregator is None:
        size = Layout(classifier.initial_weights()).size
        _, plan = federated_plan(spec, population, size)
        aggregator = tff.aggregators.MeanFactory(no_nan_division=True)
        if plan:
            secret = Secret(config.noise_seed).branch(request.noise_key(), plan.noise_key())
            aggregator = private_mean_factory(spec.rounds, plan, size, secret, plan.steps)
    optimizer = server_optimizer or build_server_optimizer(spec.rounds.server)
    return learning_process(
        classifier, spec.rounds, aggregator, optimizer, as_vector=plan is not None
    )


def _classifier(
    spec: FederatedSpec, parts: ModelParts, num_classes: int, multi_label: bool
) -> Classifier:
    if parts.model:
        check_whole_model(parts.model, num_classes)
        if not parts.model.trainable:
            raise InputError("The model has no trainable variables.")
    extractor = parts.model or load_backbone(spec.model.backbone, seed=spec.seed)
    return Classifier(
        extractor=extractor,
        adaptation="all" if parts.model else spec.model.adaptation,
        seed=spec.seed,
        feature_shape=extractor.feature_shape,
        num_classes=num_classes,
        multi_label=multi_label,
        has_head=not parts.model,
    )
