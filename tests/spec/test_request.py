"""Which flags act, and what follows from that for a run's identity and its command."""

import dataclasses
import math

import pytest

from filmfed import centralized
from filmfed.flags import launcher
from filmfed.spec.request import COMMANDS, Request

FL, TRAIN, PROBE = (f"{name} --epsilon=8" for name in ("fl-train", "train", "probe"))
PLAIN, CLOSED = "fl-train --epsilon=inf", f"{FL} --algorithm=closed_form --adaptation=head"
# A flag, a command line in which it cannot act, and one in which it does.
CASES = [
    ("--server_momentum=0.5", FL, f"{FL} --algorithm=fedavgm"),
    ("--l2_norm_clip=2", PLAIN, FL),
    ("--delta=1e-7", "fl-train --noise_multiplier=0", FL),
    ("--accountant=rdp", PLAIN, FL),
    ("--paper_delta", f"{FL} --delta=1e-6", FL),
    ("--lora_rank=2", FL, f"{FL} --adaptation=lora"),
    ("--lora_train_a", f"{FL} --algorithm=auto", f"{FL} --algorithm=auto --adaptation=lora"),
    ("--clip_learning_rate=0.5", f"{FL} --target_unclipped_quantile=0", FL),
    ("--clipped_count_stddev=9", f"{FL} --mechanism=banded", FL),
    ("--simulated_clients_per_round=50", PLAIN, FL),
    ("--sampler=fixed", f"{FL} --algorithm=dp_ftrl", FL),
    ("--kept_fraction=0.5", f"{FL} --compression=quantize", f"{FL} --compression=top_k"),
    ("--bits=8", FL, f"{FL} --mechanism=distributed"),
    ("--dirichlet_alpha=5", f"{FL} --partition=iid", f"{FL} --partition=dirichlet"),
    ("--cached_views=2", f"{FL} --augment", f"{FL} --augment --adaptation=head"),
    ("--feature_block=2", f"{FL} --model_type=vitb16", FL),
    ("--random_weights", f"{FL} --model_type=pixels", FL),
    ("--refinement_steps=2", FL, f"{FL} --closed_form_start=0.5"),
    ("--total_rounds=7", CLOSED, FL),
    ("--client_learning_rate=3", CLOSED, FL),
    ("--augment", CLOSED, FL),
    ("--momentum=0.5", TRAIN, f"{TRAIN} --optimizer=sgd"),
    ("--epochs=3", f"{TRAIN} --method=prototypes", TRAIN),
    ("--canaries=200", TRAIN, f"{TRAIN} --audit"),
    ("--bands=2", TRAIN, f"{TRAIN} --mechanism=banded"),
    ("--l2_norm_clip=2", f"{TRAIN} --tune_trials=2", TRAIN),
    ("--trial_distribution=logarithmic", TRAIN, f"{TRAIN} --tune_trials=2"),
    ("--hidden_units=7", PROBE, f"{PROBE} --head=mlp"),
    ("--norm_groups=2", f"{PROBE} --normalization=l2", PROBE),
    ("--mean_clip=2", PROBE, f"{PROBE} --private_normalization"),
    ("--burn_in_epochs=1", PROBE, f"{PROBE} --method=dp_sgld"),
    ("--feedback_norm=2", PROBE, f"{PROBE} --method=dp_dfa"),
    ("--num_teachers=9", PROBE, f"{PROBE} --method=pate --public_data_path=x"),
    ("--centring_share=0.1", "attack --epsilon=8", TRAIN),
    ("--temperature=0.1", "pretrain --objective=supervised", "pretrain"),
    (
        "--lora_rank=2",
        "fl-sweep --grid=epsilon=1,2",
        "fl-sweep --epsilon=1 --grid=adaptation=all,lora",
    ),
]


def request(line):
    name, *flags = line.split()
    return Request(name, launcher.command(name).parse(flags)[0])


@pytest.mark.parametrize(("flag", "idle", "acting"), CASES)
def test_a_flag_is_in_the_identity_exactly_where_it_acts(flag, idle, acting):
    name = flag.removeprefix("--").partition("=")[0]
    with_flag, without = request(f"{idle} {flag}"), request(idle)
    assert with_flag.unused() == [name] and with_flag.is_same_run(without)
    assert with_flag.identifying_flags() == without.identifying_flags()
    assert with_flag.noise_key() == without.noise_key()
    assert name not in with_flag.shortest_flags()

    with_flag = request(f"{acting} {flag}")
    assert not with_flag.unused() and not with_flag.is_same_run(request(acting))
    assert name in with_flag.shortest_flags()


@pytest.mark.parametrize(
    ("flag", "line"),
    [
        ("--threads_per_worker=1", FL),
        ("--workers=2", CLOSED),
        ("--personalize_learning_rate=1", FL),
        ("--paper_grid", "fl-sweep --grid=epsilon=1,2"),
        ("--grid=server_momentum=0.1,0.2", "fl-sweep --epsilon=1"),
    ],
)
def test_an_idle_flag_of_speed_or_scoring_or_an_idle_axis_is_named_too(flag, line):
    (name,) = request(f"{line} {flag}").unused()
    assert name in flag


@pytest.mark.parametrize("command", COMMANDS)
def test_every_flag_acts_somewhere(command):
    """A flag that no resolver reads would be reported as idle in every run."""
    lines = {line for _, *pair in CASES for line in pair} | {
        f"{FL} --algorithm=fedavgm --compression=top_k --partition=dirichlet --workers=1",
        f"{FL} --personalize_epochs=1 --mechanism=blt",
        "train --epsilon=1 --model_type=siglip_base",
        f"{TRAIN} --method=closed_form --workers=1",
        f"{TRAIN} --tune_trials=2 --uncharged_tuning",
        f"{FL} --charge_tuning --tune_trials=2",
        "pretrain --objective=supervised",
    }
    kind, used = COMMANDS[command].config, set()
    for line in lines:
        words = line.split()[1:]
        flags = [x for x in words if x[2:].partition("=")[0] in kind.names()]
        if flags == words or command == "train":
            try:
                given = Request(command, launcher.command(command).parse(flags)[0])
                used.update(given.resolved(given.config).used)
            except ValueError:
                continue
    never = {"probe": {"lora_rank", "lora_scale", "lora_train_a", "cached_views"}}
    never["attack"] = {*never["probe"], "centring_share", "epochs_per_eval"} - {"cached_views"}
    assert set(kind.names()) - used <= never.get(command, set()) | {"threads_per_worker"}


def test_two_ways_to_say_one_run_are_one_run():
    pairs = [
        ("--algorithm=dp_ftrl", "--algorithm=fedavgm --mechanism=tree"),
        ("--algorithm=fedavg", "--algorithm=fedavgm --server_momentum=0"),
        ("", "--total_rounds=100 --server_learning_rate=0.05 --client_datasets_random_seed=0"),
    ]
    for one, other in pairs:
        assert request(f"{FL} {one}").spec == request(f"{FL} {other}").spec
    assert request(f"{FL} {pairs[2][1]}").shortest_flags() == {"epsilon": 8}


def test_under_auto_a_flag_that_is_given_at_its_default_is_another_run():
    auto = f"{FL} --algorithm=auto"
    assert not request(auto).is_same_run(request(f"{auto} --total_rounds=100"))
    assert request(auto).recorded()["total_rounds"] is None
    assert request(FL).recorded()["total_rounds"] == 100


@pytest.mark.parametrize(
    ("flags", "rate"),
    [
        ("--adaptation=film", 0.1),
        ("--adaptation=film --closed_form_start=0.5", 0.01),
        ("--adaptation=all --closed_form_start=0.5", 0.001),
        ("--adaptation=head --closed_form_start=0.5", 0.1),
        ("--adaptation=film --closed_form_start=0.5 --client_learning_rate=0.1", 0.1),
    ],
)
def test_a_backbone_under_a_fitted_head_takes_shorter_local_steps(flags, rate):
    assert request(f"{FL} {flags}").spec.rounds.client.learning_rate == rate


def test_a_users_own_part_makes_its_flags_idle():
    given = request(f"{FL} --client_learning_rate=3 --server_learning_rate=3 --width=8")
    own = dataclasses.replace(given, own_parts={"client_rule", "server_optimizer", "backbone"})
    assert sorted(own.unused()) == ["client_learning_rate", "server_learning_rate", "width"]


def test_the_noise_seed_is_nowhere_but_in_the_execution():
    seeded = request(f"{FL} --noise_seed=987654")
    shown = [seeded.spec, seeded.execution, seeded.recorded(), seeded.shortest_flags(), seeded]
    assert "987654" not in repr([*shown, seeded.identifying_flags()])
    assert seeded.execution.noise_seed == 987654 and not seeded.is_same_run(request(FL))


def test_a_config_of_another_command_is_refused():
    with pytest.raises(ValueError, match="takes a ProbeConfig"):
        Request("probe", centralized.TrainConfig(epsilon=math.inf))
