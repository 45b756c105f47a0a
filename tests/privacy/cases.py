"""The runs that the test of sensitivity draws from, and why it leaves the other settings out."""

import dataclasses

from hypothesis import strategies as st

from filmfed.privacy.mechanisms.settings import MECHANISMS
from filmfed.spec.configs.probe import METHOD_NAMES
from filmfed.spec.recipes import CLIENT_RULES, CODECS, RECIPES
from tests.privacy import neighbours

ANY_RUN = {
    "seed": [0, 1],
    "l2_norm_clip": [0.01, 1.0],
    "physical_batch_size": [None, 1, 3],
    "compile": ["auto", "never", "auto", "never", "auto", "always"],
    "tf32": [True, False],
    "mixed_precision": [False, True],
    "task": [None, None, "multi_label"],
    "classes": [None, None, "3,2,1,0"],
    "binary_label": [None, None, None, "1"],
    "pixel_max": [None, None, 300.0],
}
ON_IMAGES = {
    "model_type": ["pixels", "resnet18", "dct", "hub"],
    "adaptation": ["head", "film", "lora", "all"],
    "lora_train_a": [False, True],
    "augment": [False, True],
    "cached_views": [2, 0],
    "feature_grid": [1, 2],
}
FEDERATED = {
    "algorithm": [name for name in RECIPES if name != "auto"],  # auto only picks among the others.
    "mechanism": [None, None, *MECHANISMS],
    "client_dropout": [0.0, 0.0, 0.5],
    "client_rule": list(CLIENT_RULES),
    "client_momentum": [0.0, 0.5],
    "compression": ["none", *CODECS],
    "sampler": ["poisson", "fixed"],
    "closed_form_start": [0.0] * 5 + [0.5],
    "refinement_steps": [0, 1],
    "target_unclipped_quantile": [0.0, 0.5],
    "partition": ["natural"] * 21 + ["iid", "dirichlet", "pachinko"],
    "num_clients": [None] * 15 + [6],
    "validation_clients": [0, 2],
    "client_epochs_per_round": [1, 2],
    "client_batch_size": [2, 16],
    "client_clipnorm": [10.0, 0.0],
    "max_elements_per_client": [512, 2],
    "client_datasets_random_seed": [None, 5],
}
CENTRALIZED = {
    "examples_per_class": [None] * 15 + [1],
    "num_examples": [None] * 15 + [6],
    "centring_share": [0.0, 0.2],
    "optimizer": ["adam", "sgd"],
}
TRAIN = {
    "method": ["dp_sgd", "dp_sgd", "prototypes", "closed_form"],
    "refinement_steps": [0, 1],
    "mechanism": ["gaussian", "banded"],
    "audit": [False, False, True],
    "charge_tuning": [False, False, True],
}
PROBE = {
    "method": METHOD_NAMES,
    "head": ["linear", "mlp", "cnn"],
    "normalization": ["group", "l2", "none"],
    "norm_groups": [None, 1],
    "private_normalization": [False, True],
    "feedback_output": ["softmax", "sigmoid"],
    "num_teachers": [3, 1],
}
DRAWN = {
    "fl-train": ANY_RUN | ON_IMAGES | FEDERATED,
    "fl-audit": ANY_RUN | ON_IMAGES | FEDERATED,
    "fl-sweep": ANY_RUN | ON_IMAGES | FEDERATED | {"charge_tuning": [True]},
    "train": ANY_RUN | ON_IMAGES | CENTRALIZED | TRAIN,
    "probe": ANY_RUN | ON_IMAGES | CENTRALIZED | PROBE,
}

CANNOT_MATTER = {
    "Where the data lies. The forms are drawn, and named sets are public.": """
        data_path dataset_name download use_fine_grained_labels image_column label_column
        client_column split_column paper_splits label_columns label_separator split_names image_dir
        layout encoding""",
    "One more sum, which has cases of its own.": "choose_layer",
    "A plain engine, whose sums have a test of their own.": "engine",
    "The shape or the starting values of a network that sees each image alone.": """
        restore_model_path random_weights image_size width feature_block hidden_units
        lanczos_size lora_rank lora_scale text_prior prompt""",
    "The noise and its price, and not the sum under it.": """
        epsilon noise_multiplier delta inverse_size_delta accountant noise_seed statistics_noise
        clipped_count_stddev simulated_clients_per_round threshold_noise_ratio trial_distribution
        paper_delta total_epsilon benchmark
        max_participation min_separation bands buffers min_honest_clients corrupt_clients""",
    "How many sums there are, and over what share. Everyone takes part in the test's.": """
        total_rounds clients_per_round epochs batch_size max_queries max_answers""",
    "What is done with a sum after its release.": """
        server_learning_rate server_momentum clip_learning_rate learning_rate momentum
        prior_deviation burn_in_epochs vote_threshold guesses server_learning_rate_decay""",
    "A constant in one record's own contribution, which is clipped or is one vote.": """
        client_learning_rate proximal_strength activation_clip feedback_norm mean_clip square_clip
        teacher_steps teacher_learning_rate client_learning_rate_decay bits kept_fraction""",
    "Shapes a deal of examples that the statement puts outside ε.": """
        examples_per_client dirichlet_alpha""",
    "Holds out each record by its own id or content alone, as test_partition.py checks.": """
        test_fraction""",
    "Records that are made up or public.": """
        canaries public_data_path public_split public_validation""",
    "Repeats a run that is drawn. The statement says whether the repeats are charged.": """
        tune_trials uncharged_tuning grid tune_grid paper_grid seeds shadow_models""",
    "Scores and files, which are outside ε.": """
        output_dir seconds_per_checkpoint tensorboard rounds_per_eval epochs_per_eval
        eval_batch_size personalize_epochs personalize_learning_rate""",
    "Shares out whole clients or whole models. test_ray_workers.py compares the results.": """
        workers threads_per_worker ray_address""",
}


@dataclasses.dataclass(frozen=True)
class Case:
    command: str
    form: str
    record: str
    place: str
    settings: dict


def cases():
    """Independent draws. Hypothesis would otherwise spend its few on variations of one case."""
    return st.randoms(use_true_random=True).map(_case)


def _case(random):
    # A federated run costs several centralized ones, in tracing.
    (command,) = random.choices(
        ["train", "probe", "fl-train", "fl-audit", "fl-sweep"], [10, 12, 6, 2, 1]
    )
    form = random.choice([*neighbours.FORMS, "vectors"])
    guesses = [kind for kind, forms in neighbours.GUESSES.items() if form in forms]
    record = random.choice(["ordinary", "extreme", "ordinary", "extreme", *guesses])
    settings = {name: random.choice(values) for name, values in DRAWN[command].items()}
    place = random.choice(neighbours.PLACES)
    return Case(command, form, record, place, _compatible(command, form, record, settings))


def _compatible(command, form, record, drawn):
    """Drops what does not go together, since a run that is refused shows nothing."""
    settings = dict(drawn)

    def drop(*names):
        for name in names:
            settings.pop(name, None)

    if command == "fl-sweep":
        drop("closed_form_start", "mechanism")
        settings["algorithm"] = settings["algorithm"].replace("closed_form", "fedadam")
    method = settings.get("method") or settings["algorithm"]
    if command == "fl-audit" or method == "closed_form":
        drop("closed_form_start")
    if command == "fl-audit" and method == "closed_form":
        drop("algorithm")  # Its means leave the canaries out of their denominator.
    if method == "closed_form":
        drop("mechanism", "client_dropout", "client_rule", "compression", "centring_share")
    if command == "train" and (method != "dp_sgd" or settings["charge_tuning"]):
        drop("mechanism")
    mechanism = settings.get("mechanism") or ("tree" if method == "dp_ftrl" else "gaussian")
    if mechanism != "gaussian" or settings.get("client_rule") == "scaffold":
        drop("sampler")
    if mechanism != "gaussian":
        drop("target_unclipped_quantile")
    if mechanism in ("distributed", "local"):
        drop("closed_form_start")
    if not (settings.get("closed_form_start") or "closed_form" in settings.values()):
        drop("refinement_steps")
    if mechanism == "distributed" and settings["compression"] != "project":
        drop("compression")
    if command == "fl-audit":
        drop("client_dropout")  # The two runs could not lose the same canaries.
    if command == "train" and (method != "dp_sgd" or settings.get("audit")):
        drop("charge_tuning")
    if method != "dp_sgd":
        drop("audit", "head")
    if settings.get("examples_per_class"):
        drop("num_examples", "classes")
    if settings.get("centring_share"):
        drop("normalization", "private_normalization")

    is_closed = method in ("closed_form", "prototypes", "pate")
    skewed = settings.get("partition") in ("dirichlet", "pachinko")
    if (is_closed and method != "closed_form") or skewed or settings.get("examples_per_class"):
        drop("task", "binary_label")
        if record == "two labels":
            drop("method", "partition", "examples_per_class")
    if form in ("folders", "manifest", "unit floats"):
        drop("pixel_max")

    if method == "closed_form" or settings.get("closed_form_start"):
        settings |= {"model_type": "resnet18", "feature_grid": 1}
    if is_closed or command == "probe" or settings["model_type"] != "resnet18":
        drop("adaptation")
    if is_closed or settings.get("centring_share"):
        drop("augment" if is_closed else "adaptation")
    if settings.get("head") == "cnn" and (form == "vectors" or settings["model_type"] != "pixels"):
        drop("head")
    if form == "vectors":
        drop(*ON_IMAGES)
    return settings
