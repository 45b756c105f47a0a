import itertools
import json
import math
import re
import subprocess
import sys

import pytest

from filmfed.flags import flag_files, launcher
from filmfed.flags.federated import train as fl_train


def parse(line):
    return fl_train.COMMAND.parse(line.split())[0]


def test_help_mistakes_and_budgets_do_without_tensorflow(tmp_path):
    script = """
import sys
from filmfed.flags import launcher
assert all(launcher.run([name, "--help"]) == 0 for name in launcher.COMMANDS)
assert not {"scipy", "pandas", "matplotlib"} & set(sys.modules)
assert launcher.run("budget --epsilon=1 --delta=1e-5".split()) == 0
assert launcher.run("fl-train --preset=demo --clients_per_round=9999".split()) == 2
assert "tensorflow" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path, capture_output=True)


@pytest.mark.parametrize("name", [*launcher.COMMANDS, "resume"])
def test_help_fits_on_two_screens(name, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    assert launcher.run([name, "--help"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert 4 < sum(math.ceil(max(len(line), 1) / 80) for line in lines) <= 2 * 24


def test_the_full_help_shows_a_commands_own_flags_in_groups(capsys):
    launcher.run(["fl-train", "--helpfull"])
    text = capsys.readouterr().out
    assert text.index("\nPrivacy:") < text.index("  --delta=") < text.index("\nServer:")
    assert "--examples_per_class" not in text


@pytest.mark.parametrize("name", launcher.COMMANDS)
def test_help_opens_with_a_valid_example_and_shows_each_flag_once(name):
    command = launcher.command(name)
    text = command.help(name, "Summary", is_full=True)
    _, _, example, *groups = text.split("\n\n")
    assert command.parse(example.removeprefix(f"Example:\n  filmfed {name}").split())
    assert name == "doctor" or groups[0].startswith("Everyday flags:")
    assert sorted(re.findall(r"^  --(\w+)", text, re.M)) == sorted(command.fields)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fl-trian", "Did you mean fl-train?"),
        ("fl-train --epsilom=1", "Did you mean --epsilon?"),
        ("fl-train --preset=demos", "Did you mean demo?"),
        ("fl-train --total_rounds=ten", "total_rounds"),
        ("fl-train --total_rounds=0", "at least 1"),
        ("fl-train --model_type=vit16", "Did you mean vitb16?"),
        ("fl-train --epsilon=1 --noise_multiplier=1", "not both"),
        ("fl-train --epsilon=1 --data_path=absent.npz", "absent.npz"),
        ("fl-train --flagfile=absent", "absent"),
        ("fl-train demo", "Unexpected argument"),
        ("fl-train --image_height=32 --image_width=64", "Images are square"),
        ("fl-train --tfrecords_dir=x --restore_model_path=r18.h5", "in the authors' format"),
        ("budget --epsilon=0 --delta=1e-5", "give --epsilon=inf"),
        ("budget --epsilon=1", "Give --delta"),
        ("predict --run_dir=. --data_path=digits", "not a finished run"),
    ],
)
def test_a_mistake_gets_one_message_and_status_2(tmp_path, monkeypatch, capsys, line, message):
    monkeypatch.chdir(tmp_path)
    assert launcher.run(line.split()) == 2
    output = capsys.readouterr()
    assert message in output.err
    assert (output.out, output.err.count("\n")) == ("", 1)


def test_budget_and_cost_print_their_objects(capsys):
    launcher.run(["budget", "--noise_multiplier=1", "--delta=1e-5", "--json"])
    assert json.loads(capsys.readouterr().out)["epsilon"] == pytest.approx(4.3772, rel=1e-3)
    launcher.run(
        ["fl-cost", "--model_type=resnet18", "--adaptation=film", "--num_classes=17", "--json"]
    )
    assert json.loads(capsys.readouterr().out)["parameters_per_client"] == 16_529


def test_every_preset_suits_some_command():
    suited = {
        name
        for key in launcher.COMMANDS
        for name in flag_files.presets_within(launcher.command(key).fields)
    }
    assert suited == set(flag_files.preset_names())


def test_the_papers_rows_compose_from_presets():
    forms = ("", "_paper_noise", "_true_epsilon")
    parts = (
        ("flair", "cifar100", "emnist"),
        forms,
        ("resnet18", "resnet50", "vitb16"),
        ("head", "film", "all"),
    )
    for data, form, backbone, adaptation in itertools.product(*parts):
        config = parse(f"--preset={data}{form},{backbone},{adaptation}")
        assert (config.model_type, config.adaptation, config.clips) == (
            backbone.replace("vitb16", "vitb16_prelogits"),
            adaptation,
            bool(form),
        )
        assert bool(config.simulated_clients_per_round) == (form == "_paper_noise")


def test_a_preset_has_the_rates_that_were_tuned_for_the_adaptation():
    lines = ("cifar100,head", "head,cifar100_true_epsilon", "cifar100,all")
    assert [parse(f"--preset={line}").client_learning_rate for line in lines] == [0.5, 1, 0.05]
    assert (
        parse("--preset=cifar100 --client_learning_rate=2 --preset=head").client_learning_rate == 2
    )


def test_later_flags_win_over_presets_and_files(tmp_path):
    (tmp_path / "mine").write_bytes(
        "\ufeff# Mine\r\n--preset=demo\r\n\r\n--seed = '7'  # lucky\r\n".encode()
    )
    config = parse(f"--seed=1 --flagfile={tmp_path}/mine --noise_multiplier=2 --total_rounds 3")
    assert (config.seed, config.dataset_name, config.total_rounds) == (7, "digits", 3)
    assert (config.epsilon, config.noise_multiplier) == (None, 2)


def test_a_command_line_for_the_authors_program_works(capsys):
    config = parse(
        "--tfrecords_dir=records --save_model_dir=out --epsilon=0 "
        "--use_fine_grained_labels --use_latest_checkpoint --client_datasets_random_seed=3 "
        "--eval_batch_size=64 --image_height=96 --image_width=96 --clients_per_thread=5 "
        "--best_val_loss=0.2"
    )
    assert (config.data_path, config.output_dir, config.image_size) == ("records", "out", 96)
    assert (config.epsilon, config.adaptation, config.total_rounds) == (math.inf, "all", 5000)
    notes = capsys.readouterr().err
    assert all(word in notes for word in ("--epsilon=0", "clients_per_thread", "best_val_loss"))
