"""`pretrain`: from public images to a backbone that the other commands restore."""

import contextlib
import dataclasses
from typing import Any

from filmfed.centralized.pretraining import views
from filmfed.centralized.pretraining.batches import Batches
from filmfed.centralized.pretraining.config import PretrainConfig
from filmfed.centralized.pretraining.objectives import Contrastive, Objective, Supervised
from filmfed.centralized.pretraining.public_images import PublicImages, public_images
from filmfed.centralized.pretraining.trainer import Pretrainer
from filmfed.console import log
from filmfed.devices.placement import Placement
from filmfed.errors import InputError
from filmfed.files import digest, write_atomically
from filmfed.imagesets.dataset import Dataset
from filmfed.keys import generator
from filmfed.models.backbones import weight_files
from filmfed.models.backbones.backbone import Architecture, Outline, load_backbone, pretraining_info
from filmfed.models.weights import Weights
from filmfed.privacy.guarantee import NOT_PRIVATE
from filmfed.runs.curves import plot_learning_curve
from filmfed.runs.disclosure import DataFacts
from filmfed.runs.run_folder import open_run
from filmfed.training.identity import given_data
from filmfed.training.loop import run_steps

VIEWS_SHEET = "views.png"
_IMAGES_ON_SHEET, _DRAWS_ON_SHEET = 8, 4


def pretrain(config: PretrainConfig, dataset: Dataset | None = None) -> dict[str, Any]:
    """Trains without privacy, and leaves `model.safetensors` in the run folder."""
    with open_run(config, "pretrain", data=given_data(config, dataset)) as run:
        backbone = load_backbone(config.backbone(), seed=config.seed)
        architecture, size = backbone.architecture, backbone.image_size
        if not architecture.outline.specs:
            raise InputError(f"--model_type={architecture.model_type} has no weights to learn.")
        public = public_images(config, size, dataset)
        begun = run.next_config(
            DataFacts(is_public=True, keys=()),
            {
                "data": digest(public.images.fingerprint, public.split.rows, public.split.labels),
                "starting_weights": backbone.fingerprint,
            },
            model_type=architecture.model_type,
            image_size=size,
            dataset=public.name,
            class_names=public.class_names,
            population=len(public.split),
        )
        run.begin(begun)
        if (finished := run.result()) and (run.path / weight_files.FILE_NAME).exists():
            return finished

        placement = Placement.detect(config)
        # The contrastive loss and the batch statistics need a whole batch in one place.
        placement = dataclasses.replace(placement, devices=placement.devices[:1])
        log.info("%s Pretrain on public images only.", NOT_PRIVATE)
        log.info(
            "Pretraining %s on %d images of %s, on %s.",
            architecture.model_type,
            len(public.split),
            public.name,
            placement,
        )
        objective = _objective(config, public)
        write_atomically(run.path / VIEWS_SHEET, _sheet(public, objective, size, config.seed))
        sketch, earlier = public.sketch(), pretraining_info(config.backbone())
        info = weight_files.ExtractorInfo(
            model_type=architecture.model_type,
            width=architecture.options.width,
            image_size=size,
            data_sketch=sketch | earlier.data_sketch if earlier else sketch,
        )
        batches = Batches(public.images, public.split, objective, size, config, placement)
        start = backbone.weights() | _earlier_projection(config, architecture, objective)
        trainer = Pretrainer(architecture, objective, start, batches, config, placement)
        rows = run_steps(
            run,
            trainer,
            trainer.total_steps,
            "step",
            status=lambda row: f"epoch {row['epochs_done']:.1f}, loss {row['train_loss']:.3f}",
        )

        weight_files.write_extractor(run.path / weight_files.FILE_NAME, trainer.weights(), info)
        plot_learning_curve(run.path / "learning_curve.png", rows, "step")
        log.info("Use the extractor with --restore_model_path=%s", run.path)
        timed = rows[1:] or rows
        return run.finish(
            {
                "train": {"loss": rows[-1]["train_loss"]},
                "validation": None,
                "test": None,
                "privacy": None,
                "extractor": str(run.path / weight_files.FILE_NAME),
                "compilations": placement.compilations,
                "updates": batches.count,
                "examples_per_second": sum(row["images"] for row in timed)
                / sum(row["seconds"] for row in timed),
            }
        )


def _objective(config: PretrainConfig, public: PublicImages) -> Objective:
    if config.objective == "supervised":
        return Supervised(len(public.class_names), config.label_smoothing)
    return Contrastive(config.temperature, config.projection_layers, config.projection_width)


def _earlier_projection(
    config: PretrainConfig, architecture: Architecture, objective: Objective
) -> Weights:
    """SimCLR carries on with the projection head that it had, if there is one of this shape."""
    if config.restore_model_path and config.objective == "simclr":
        specs = Outline.of(objective.head, architecture.outline.output_shape).specs
        shapes = {name: spec.shape for name, spec in specs.items()}
        path = weight_files.located(config.restore_model_path)
        with contextlib.suppress(InputError):
            return dict(weight_files.WeightFile(path, shapes, architecture.model_type))
    return {}


def _sheet(public: PublicImages, objective: Objective, size: int, seed: int) -> bytes:
    """A row an image: the image, then views of it."""
    rng, rows = generator(seed, "sheet"), []
    for row in rng.permutation(public.split.rows)[:_IMAGES_ON_SHEET].tolist():
        image = public.images.image(row)
        drawn = (v for _ in range(_DRAWS_ON_SHEET) for v in objective.views(image.size, size, rng))
        rows.append([image.resize((size, size)), *(views.rendered(image, v, size) for v in drawn)])
    return views.sheet(rows)
