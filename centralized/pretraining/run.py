"""`pretrain`: from public images to a backbone that the other commands restore."""

import contextlib
import dataclasses

from filmfed.centralized.pretraining import views
from filmfed.centralized.pretraining.batches import Batches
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
from filmfed.runs.history import Result
from filmfed.spec.configs.pretraining import PretrainConfig
from filmfed.spec.groups import ObjectiveSettings
from filmfed.spec.request import Request
from filmfed.spec.run import PretrainSpec
from filmfed.training.loop import run_steps
from filmfed.training.opening import open_run

VIEWS_SHEET = "views.png"
_IMAGES_ON_SHEET, _DRAWS_ON_SHEET = 8, 4


def pretrain(config: PretrainConfig, dataset: Dataset | None = None) -> Result:
    """Trains a backbone without privacy, and leaves `model.safetensors` in the run folder.

    Args:
      config: The settings. The same ones again resume the run.
      dataset: Public images, in place of those that the settings name.

    Returns:
      What it wrote to `result.json`. Its "extractor" is the path of the weights.
    """
    with open_run(Request("pretrain", config), dataset) as (run, request):
        request.announce_unused()
        spec: PretrainSpec = request.spec
        backbone = load_backbone(spec.backbone, seed=spec.seed)
        architecture, size = backbone.architecture, backbone.image_size
        if not architecture.outline.specs:
            raise InputError(f"--model_type={architecture.model_type} has no weights to learn.")
        public = public_images(spec, size, dataset)
        begun = run.next_config(
            request.recorded(),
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
            return Result(finished, run.path)

        placement = Placement.detect(request.execution.devices)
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
        objective = _objective(spec.objective, public)
        write_atomically(run.path / VIEWS_SHEET, _sheet(public, objective, size, spec.seed))
        sketch, earlier = public.sketch(), pretraining_info(spec.backbone)
        info = weight_files.ExtractorInfo(
            model_type=architecture.model_type,
            width=architecture.options.width,
            image_size=size,
            data_sketch=sketch | earlier.data_sketch if earlier else sketch,
        )
        batches = Batches(public.images, public.split, objective, size, spec, placement)
        start = backbone.weights() | _earlier_projection(spec, architecture, objective)
        trainer = Pretrainer(architecture, objective, start, batches, spec, placement)
        rows = run_steps(
            run,
            trainer,
            trainer.total_steps,
            "step",
            status=lambda row: f"epoch {row['epochs_done']:.1f}, loss {row['train_loss']:.3f}",
        )

        weight_files.write_extractor(run.path / weight_files.FILE_NAME, trainer.weights(), info)
        plot_learning_curve(run.path / "learning_curve.png", rows, "step")
        timed = rows[1:] or rows
        result = run.finish(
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
        return Result(result, run.path)


def _objective(settings: ObjectiveSettings, public: PublicImages) -> Objective:
    if settings.objective == "supervised":
        return Supervised(len(public.class_names), settings.label_smoothing)
    return Contrastive(settings.temperature, settings.projection_layers, settings.projection_width)


def _earlier_projection(
    spec: PretrainSpec, architecture: Architecture, objective: Objective
) -> Weights:
    """SimCLR carries on with the projection head that it had, if there is one of this shape."""
    if spec.backbone.restore_model_path and spec.objective.objective == "simclr":
        specs = Outline.of(objective.head, architecture.outline.output_shape).specs
        shapes = {name: weight.shape for name, weight in specs.items()}
        path = weight_files.located(spec.backbone.restore_model_path)
        with contextlib.suppress(InputError):
            return dict(weight_files.WeightFile(path, shapes, architecture.model_type))
    return {}


def _sheet(public: PublicImages, objective: Objective, size: int, seed: int) -> bytes:
    """Returns a PNG file in which each row has an image, and then views of it."""
    rng, rows = generator(seed, "sheet"), []
    for row in rng.permutation(public.split.rows)[:_IMAGES_ON_SHEET].tolist():
        image = public.images.image(row)
        drawn = (v for _ in range(_DRAWS_ON_SHEET) for v in objective.views(image.size, size, rng))
        rows.append([image.resize((size, size)), *(views.rendered(image, v, size) for v in drawn)])
    return views.sheet(rows)
