"""A model on a data set: what every training command sets up first."""

import dataclasses
import functools
import os
from pathlib import Path
from typing import Any

import numpy as np

from filmfed.console import log
from filmfed.devices.feeds.inputs import ImageInputs, Inputs, VectorInputs
from filmfed.devices.placement import Placement
from filmfed.errors import InputError
from filmfed.files import digest
from filmfed.imagesets.dataset import Dataset, Images, Split, Vectors
from filmfed.imagesets.overlap import refuse_overlap, sketch
from filmfed.imagesets.settings import DataSettings
from filmfed.models.adaptation import Adaptation
from filmfed.models.adaptations.all import All
from filmfed.models.adaptations.head import Head
from filmfed.models.backbones.backbone import load_extractor, pretraining_info
from filmfed.models.backbones.precision import why_not_bfloat16
from filmfed.models.catalog import ModelSettings, is_built_in
from filmfed.models.classifier import Classifier
from filmfed.models.extractor import Extractor
from filmfed.models.feature_cache import CacheFiller
from filmfed.models.loss import check_loss
from filmfed.models.own.checks import check_network, check_whole_model, made_up_step
from filmfed.models.parts import ModelParts
from filmfed.models.purity import blamed_on
from filmfed.training.identity import data_identity


class Task:
    """Loads the backbone, and gives each split the inputs that the classifier reads.

    A user's own `parts` are tried on made-up data here, and refused if they break their contracts.

    Attributes:
      extractor: None when the data is feature vectors.
      classifier: With a linear head. It reads cached features wherever it can.
    """

    def __init__(
        self,
        settings: ModelSettings,
        dataset: Dataset,
        *,
        seed: int = 0,
        private: bool = True,
        placement: Placement | None = None,
        parts: ModelParts | None = None,
    ) -> None:
        self.parts = parts or ModelParts()
        self.settings, self.dataset, self.seed = settings, dataset, seed
        self.placement = placement or Placement.detect(settings)
        source = dataset.train.source
        if not dataset.multi_label and dataset.num_classes < 2:
            raise InputError("The data has only one class. A classifier needs two or more.")
        self.extractor: Extractor | None = self.parts.model or self.parts.backbone
        self._as_asked = self.extractor  # It names the run, even if bfloat16 is then given up.
        adaptation = self._adaptation()
        if isinstance(source, Vectors):
            if self.extractor:
                raise InputError("Your model takes images, but the data is feature vectors.")
            if adaptation.adapts_backbone or settings.augment:
                raise InputError("On feature vectors, use --adaptation=head and no --augment.")
            feature_shape: tuple[int, ...] = (source.width,)
        else:
            self.extractor = self.extractor or self._load_extractor(private)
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
        self._check_parts(classifier)
        if self.parts.named() or (self.extractor and not is_built_in(self.extractor.model_type)):
            self.placement = self.placement.able_to_run(
                "Your model or its loss", classifier.gradients, *made_up_step(classifier)
            )
        self._views = settings.cached_views if settings.augment else 0
        fresh_views = settings.augment and not self._views
        reads_images = adaptation.adapts_backbone or fresh_views
        self.classifier = (
            classifier if reads_images else dataclasses.replace(classifier, extractor=None)
        )

    def _adaptation(self) -> Adaptation:
        chosen = self.parts.adaptation or self.settings.chosen_adaptation()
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

    def _load_extractor(self, private: bool) -> Extractor:
        settings, train = self.settings, self.dataset.train
        mixed = settings.mixed_precision and self.placement.xla
        if settings.mixed_precision and not mixed:
            log.warning("--mixed_precision is for compiled steps. This run stays in float32.")
        extractor = self._as_asked = load_extractor(settings, seed=self.seed, mixed_precision=mixed)
        if mixed:
            exact = load_extractor(settings, seed=self.seed)
            if reason := why_not_bfloat16(extractor, exact, self.placement):
                log.warning("%s This run stays in float32.", reason)
                extractor = exact
        if private and (info := pretraining_info(settings)):
            what = f"The pretraining data of {settings.restore_model_path}"
            refuse_overlap(info.data_sketch, train.source, train.rows, what)
        return extractor

    def _check_parts(self, classifier: Classifier) -> None:
        parts, asked = self.parts, self.settings.image_size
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
        """Only training inputs are augmented."""
        extractor, source = self.classifier.extractor, split.source
        if extractor and isinstance(source, Images):
            augment = training and self.settings.augment
            return ImageInputs(split, source, extractor.image_size, augment)
        return self.features(split, self._views if training else 0)

    def features(self, split: Split, views: int = 0) -> Inputs:
        """Of the frozen backbone, whatever the adaptation. Fills the cache if need be."""
        if isinstance(split.source, Vectors):
            return VectorInputs(split, split.source)
        assert isinstance(split.source, Images)
        return self._filler.inputs(split, split.source, views)

    @functools.cached_property
    def _filler(self) -> CacheFiller:
        assert self.extractor
        return CacheFiller(self.extractor, self.placement, self.settings.physical_batch_size)

    def description(self, data: DataSettings) -> dict[str, Any]:
        """For `RunFolder.next_config`."""
        path = self.settings.restore_model_path
        if path and os.path.exists(os.path.expanduser(path)):
            path = str(Path(path).expanduser().absolute())
        return {
            "backbone_path": path,
            "model_type": self.extractor.model_type if self.extractor else "features",
            "image_size": self.extractor.image_size if self.extractor else None,
            "dataset": data.dataset_name or Path(data.data_path or "own data").stem,
            "class_names": self.dataset.class_names,
            "multi_label": self.dataset.multi_label,
        }

    def identity(
        self, train: Split, validation: Split | None = None, test: Split | None = None
    ) -> dict[str, Any]:
        """What a resumed run on these splits must find unchanged, wherever its files now lie."""
        used = dataclasses.replace(self.dataset, train=train, validation=validation, test=test)
        owners = None if train.clients is None else np.unique(train.clients, return_inverse=True)[1]
        extractor = self._as_asked
        is_portable = extractor and extractor.weights_fingerprint
        return {
            **data_identity(used),
            # All that the first release's folders know of their data.
            "training_data": digest(train.labels, owners, sketch(train.source, train.rows, 8)),
            "backbone": extractor.fingerprint if extractor and is_portable else None,
        }
