"""A model on a data set: what every training command sets up first."""

import dataclasses
import functools
from pathlib import Path

from filmfed.console import log
from filmfed.devices.feeds.inputs import Columns, ImageInputs, Inputs, VectorInputs
from filmfed.devices.gpus import request_determinism
from filmfed.devices.placement import Placement
from filmfed.errors import InputError
from filmfed.imagesets.dataset import Dataset, Images, Split, Vectors
from filmfed.imagesets.overlap import refuse_overlap
from filmfed.imagesets.settings import DataSettings
from filmfed.models.adaptation import Adaptation
from filmfed.models.adaptations.all import All
from filmfed.models.adaptations.head import Head
from filmfed.models.backbones.backbone import Backbone, load_extractor, pretraining_info
from filmfed.models.backbones.precision import why_not_bfloat16
from filmfed.models.backbones.stages import EveryLayer, Layer, layers_of
from filmfed.models.catalog import is_built_in
from filmfed.models.classifier import Classifier, Model
from filmfed.models.extractor import Extractor
from filmfed.models.feature_cache import CacheFiller
from filmfed.models.loss import check_loss
from filmfed.models.metrics import headline
from filmfed.models.own.checks import check_network, check_whole_model, made_up_step
from filmfed.models.parts import ModelParts
from filmfed.models.prediction import Predictor
from filmfed.models.purity import blamed_on
from filmfed.models.saving.trained import save_trained, stored_layer, stored_model
from filmfed.models.text_head import are_telling, text_head
from filmfed.spec.run import Execution, ModelSpec


def placement_of(execution: Execution) -> Placement:
    """Returns the devices that a run uses. With a noise seed, a GPU computes deterministically."""
    if execution.noise_seed is not None:
        request_determinism()
    return Placement.detect(execution.devices)


class Task:
    """Loads the backbone, and gives each split the inputs that the classifier reads.

    Args:
      spec: The network.
      dataset: The data that it is trained on.
      execution: The devices and the batch sizes.
      seed: For weights that are drawn at random.
      private: Whether to refuse a backbone that was pretrained on some of this data.
      placement: In place of the devices that are found.
      parts: The user's own. They are tried on made-up data, and refused if they break a contract.

    Attributes:
      extractor: None when the data is feature vectors.
      asked_extractor: The same, but in bfloat16 if that was asked for and then given up.
      classifier: The model, with a linear head. It reads cached features wherever it can.
    """

    def __init__(
        self,
        spec: ModelSpec,
        dataset: Dataset,
        execution: Execution,
        *,
        seed: int = 0,
        private: bool = True,
        placement: Placement | None = None,
        parts: ModelParts | None = None,
    ) -> None:
        self.parts = parts or ModelParts()
        self.spec, self.dataset, self.execution, self.seed = spec, dataset, execution, seed
        self.placement = placement or placement_of(execution)
        source = dataset.train.source
        if not dataset.multi_label and dataset.num_classes < 2:
            raise InputError("The data has only one class. A classifier needs two or more.")
        self.extractor: Extractor | None = self.parts.model or self.parts.backbone
        self.asked_extractor = self.extractor
        self._layers: list[Layer] = []
        self._columns: slice | None = None
        adaptation = self._adaptation()
        if isinstance(source, Vectors):
            if self.extractor:
                raise InputError("Your model takes images, but the data is feature vectors.")
            if adaptation.adapts_backbone or spec.augment:
                raise InputError("On feature vectors, use --adaptation=head and no --augment.")
            feature_shape: tuple[int, ...] = (source.width,)
        else:
            if not self.extractor:
                self.extractor, self.asked_extractor = self._load_extractor(private)
            feature_shape = self.extractor.feature_shape
        classifier = Classifier(
            extractor=self.extractor,
            adaptation=adaptation,
            seed=seed,
            feature_shape=feature_shape,
            num_classes=dataset.num_classes,
            multi_label=dataset.multi_label,
            has_head=self.parts.model is None,
            own_loss=self.parts.loss,
        )
        if spec.prompt and are_telling(dataset.class_names):
            head = text_head(spec.backbone, dataset.class_names, spec.prompt)
            classifier = classifier.starting_from(head)
        elif spec.prompt:
            log.info("The classes' names say nothing of their images, so they are not used.")
        self._check_parts(classifier)
        if self.parts.named() or (self.extractor and not is_built_in(self.extractor.model_type)):
            self.placement = self.placement.able_to_run(
                "Your model or its loss", classifier.gradients, *made_up_step(classifier)
            )
        reads_images = adaptation.adapts_backbone or (spec.augment and not spec.cached_views)
        self.classifier = (
            classifier if reads_images else dataclasses.replace(classifier, extractor=None)
        )

    def _adaptation(self) -> Adaptation:
        chosen = self.parts.adaptation or self.spec.adaptation
        if not self.extractor or not self.extractor.chooses_weights:
            return chosen
        if self.parts.adaptation or chosen.adds_weights:
            raise InputError(
                "A Keras model takes no adaptation. Choose what is trained by setting `trainable` "
                "on its layers."
            )
        has_weights = any(site.weights for site in self.extractor.sites.values())
        if self.parts.model and not has_weights:
            raise InputError("The model has no trainable variables.")
        return All() if has_weights and (self.parts.model or chosen.adapts_backbone) else Head()

    def _load_extractor(self, private: bool) -> tuple[Extractor, Extractor]:
        """Returns the backbone to use, and the one that was asked for."""
        settings, train = self.spec.backbone, self.dataset.train
        mixed = self.spec.mixed_precision and self.placement.xla
        if self.spec.mixed_precision and not mixed:
            log.warning("--mixed_precision is for compiled steps. This run stays in float32.")
        extractor = asked = load_extractor(settings, seed=self.seed, mixed_precision=mixed)
        if mixed:
            exact = load_extractor(settings, seed=self.seed)
            if reason := why_not_bfloat16(extractor, exact, self.placement):
                log.warning("%s This run stays in float32.", reason)
                extractor = exact
        if private and (info := pretraining_info(settings)):
            what = f"The pretraining data of {settings.restore_model_path}"
            refuse_overlap(info.data_sketch, train.source, train.rows, what)
        return extractor, asked

    def _check_parts(self, classifier: Classifier) -> None:
        parts, asked = self.parts, self.spec.backbone.image_size
        if parts.loss is not None:
            check_loss(parts.loss, classifier.num_classes, classifier.multi_label)
        if (own := parts.model or parts.backbone) and asked not in (None, own.image_size):
            raise InputError(
                f"Your model takes images of {own.image_size} px. Leave out --image_size={asked}."
            )
        if parts.model:
            with blamed_on("The model"):
                check_whole_model(parts.model, classifier.num_classes)
        if parts.changes_network and self.extractor:
            names = [name for name in parts.named() if name != "loss"]
            check_network(classifier, f"The {' with the '.join(names)}")

    def inputs(self, split: Split, *, training: bool = False) -> Inputs:
        """Returns what the classifier reads of a split. Only training inputs are augmented."""
        extractor, source = self.classifier.extractor, split.source
        if extractor and isinstance(source, Images):
            augment = training and self.spec.augment
            return ImageInputs(split, source, extractor.image_size, augment)
        return self.features(split, self.spec.cached_views if training else 0)

    def features(self, split: Split, views: int = 0) -> Inputs:
        """Returns the frozen backbone's features of so many views, and fills the cache first."""
        if isinstance(split.source, Vectors):
            return VectorInputs(split, split.source)
        assert isinstance(split.source, Images)
        features = self._filler.inputs(split, split.source, views)
        return Columns(features, self._columns) if self._columns else features

    @functools.cached_property
    def _filler(self) -> CacheFiller:
        assert self.extractor
        return CacheFiller(self.extractor, self.placement, self.execution.physical_batch_size)

    def every_layer(self) -> EveryLayer:
        """Returns the backbone with all the layers that a head could read, or refuses it."""
        extractor = self.extractor
        if not isinstance(extractor, Backbone) or not layers_of(extractor.architecture.outline)[1:]:
            raise InputError("--choose_layer needs a ResNet with at least two stages.")
        return EveryLayer(extractor)

    def show_every_layer(self) -> list[Layer]:
        """Makes `features` give all those layers side by side, until `cut_at` picks one of them."""
        extractor = self.every_layer()
        self._filler = CacheFiller(extractor, self.placement, self.execution.physical_batch_size)
        self._layers = extractor.layers
        return self._layers

    def cut_at(self, block: int, grid: int) -> None:
        """Ends the backbone and the classifier at this stage, pooled to this grid."""
        backbone = self.spec.backbone.changed(feature_block=block, feature_grid=grid)
        if shown := [layer for layer in self._layers if layer[:2] == (block, grid)]:
            self._columns = shown[0].columns  # So no image passes through the backbone twice.
        if backbone == self.spec.backbone:
            return
        self.spec = dataclasses.replace(self.spec, backbone=backbone)
        self.extractor = extractor = self._load_extractor(private=False)[0]
        self.classifier = dataclasses.replace(
            self.classifier,
            extractor=self.classifier.extractor and extractor,
            feature_shape=extractor.feature_shape,
        )
        if not shown:
            self.__dict__.pop("_filler", None)

    def stored_model(self, folder: Path) -> Model:
        """Returns a finished run's model, and cuts the backbone where that run did."""
        if layer := stored_layer(folder):
            self.cut_at(*layer)
        return stored_model(folder, self.classifier)

    def zero_shot_scores(self, split: Split) -> dict[str, float]:
        """Returns the main score of the head from the classes' names, before any training."""
        untrained = dataclasses.replace(self.classifier, extractor=None)
        scores = self.predictor(untrained).scores(untrained.initial_weights(), self.features(split))
        name, value = headline(scores.pooled())
        return {f"zero_shot_{name}": value}

    def predictor(self, classifier: Classifier) -> Predictor:
        """Returns what runs a classifier over this task's inputs, to score it."""
        return Predictor(classifier, self.placement, self.execution.eval_batch_size)


def save_model(folder: Path, task: Task, model: Model, data: DataSettings) -> None:
    """Stores a task's trained model. `data` says how its images were read."""
    save_trained(
        folder,
        model,
        extractor=task.extractor,
        backbone=None if task.parts.changes_network else task.spec.backbone,
        class_names=task.dataset.class_names,
        pixel_max=data.pixel_max,
        lanczos_size=data.lanczos_size,
    )
