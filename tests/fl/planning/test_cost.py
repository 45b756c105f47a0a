"""`fl-cost` foretells what a run records."""

import pytest

from filmfed import InputError, fl
from filmfed.flags import launcher
from filmfed.imagesets import from_arrays
from tests.fl import small

MODEL = small.TINY_RESNET | {"feature_block": 1, "adaptation": "head"}
SIZES = {"clients_per_round": 4, "total_rounds": 2}


def cost(**settings):
    return fl.communication_cost(fl.CostConfig(**MODEL | SIZES | {"num_classes": 3} | settings))


@pytest.mark.parametrize(
    "recipe",
    [
        {"algorithm": "closed_form"},
        {"closed_form_start": 0.5, "client_rule": "scaffold", "compression": "quantize", "bits": 2},
        {"mechanism": "distributed", "bits": 12, "compression": "project", "kept_fraction": 0.4},
        {"mechanism": "local", "compression": "top_k", "adaptation": "lora", "lora_rank": 1},
    ],
)
def test_a_run_sends_what_was_planned(tmp_path, recipe):
    config = small.config(tmp_path, epsilon=8, accountant="rdp", **MODEL | SIZES | recipe)
    recorded = fl.train(config, from_arrays(small.image_arrays()))["communication"]
    planned = cost(population=4, **recipe)
    assert recorded == {name: planned[name] for name in recorded}


def test_the_closed_form_of_flair_sends_a_matrix_of_features_once():
    planned = fl.communication_cost(fl.CostConfig(algorithm="closed_form", refinement_steps=0))
    assert planned["bytes_up_per_client"] == 4 * (512 + 17 + 512 * 512 + 512 * 17)
    assert planned["bytes_up"] == 41_131 * planned["bytes_up_per_client"]


def test_a_devices_rate_gives_its_computing_time(capsys):
    assert cost()["compute_seconds"] is None
    planned = cost(examples_per_second=5, examples_per_client=30, client_epochs_per_round=2)
    assert (planned["compute_seconds_per_round"], planned["compute_seconds"]) == (12, 24)
    assert launcher.run(["fl-cost", "--examples_per_second=8", "--mechanism=distributed"]) == 0
    printed = capsys.readouterr().out
    assert "2.000 s of computing" in printed and "adds 19.2kB up and 25.5kB down" in printed


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"algorithm": "closed_form", "mechanism": "local"}, "trusted server"),
        ({"examples_per_second": 0}, "above 0"),
    ],
)
def test_what_a_run_would_refuse_has_no_cost(settings, message):
    with pytest.raises(InputError, match=message):
        cost(**settings)


def test_only_a_flag_that_cannot_act_is_named(caplog):
    cost(algorithm="closed_form")
    plain = cost()
    assert "makes no use" not in caplog.text
    assert cost(bits=8) == plain
    assert "makes no use of --bits." in caplog.text
