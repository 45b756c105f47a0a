"""`doctor`: what to paste into a bug report, and a short trial of each kind of work on a GPU."""

import os
import platform
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

import filmfed
from filmfed.flags.command import Command
from filmfed.flags.route_check import CPU, Outcome, Route, run_routes
from filmfed.settings import Settings
from filmfed.threads import core_count
from filmfed.versions import installed_versions

TOLERANCE = 0.001  # Of the weights' movement. Rounding alone gives far less.
_MODEL = (
    "--data_path=data.npz --benchmark --random_weights --width=8 --feature_block=1 --image_size=16"
)
# The same faint noise on every route, and no TensorFloat-32, whose rounding could hide a fault.
_PRIVATE = f"{_MODEL} --noise_multiplier=0.01 --noise_seed=0 --accountant=rdp --notf32"
_ROUNDS = f"fl-train {_PRIVATE} --clients_per_round=8 --client_batch_size=4 --total_rounds=3"
WORK = {
    "Federated FiLM": _ROUNDS,
    "DP-SGD": f"train {_PRIVATE} --adaptation=all --optimizer=sgd --batch_size=16 --epochs=1",
    "Closed form": f"{_ROUNDS} --adaptation=head --algorithm=closed_form --refinement_steps=1",
    "Pretraining": "pretrain --model_type=small_rn18 --width=1 --image_size=8 --num_images=8 "
    "--batch_size=4 --epochs=1",
}
_VARIABLES = (
    "CUDA_VISIBLE_DEVICES",
    "TF_ENABLE_ONEDNN_OPTS",
    "TF_USE_LEGACY_KERAS",
    "TF_XLA_FLAGS",
    "XLA_FLAGS",
)


def main(_: Settings) -> int:
    """Describes the machine, tries each kind of work on it, and returns 1 if any fails."""
    print_rows(machine())
    has_gpu, is_gpu_unfit = gpu_status()
    results = _try_work(has_gpu)
    print_rows((name, verdict) for name, (_, verdict) in results.items())
    failures = sum(not has_passed for has_passed, _ in results.values())
    if is_gpu_unfit:
        verdict = "FAILED: a card cannot be used, for the reason above."
    elif failures:
        verdict = f"FAILED: {failures} of {len(results)} trials went wrong."
    else:
        verdict = f"passed {'on the GPU' if has_gpu else 'on the CPU'}."
    print_rows([("Check", verdict)])
    return 1 if is_gpu_unfit or failures else 0


def print_rows(rows: Iterable[tuple[str, str]]) -> None:
    """Prints names and values in two columns."""
    for name, value in rows:
        print(f"{name:<30}{value}", flush=True)


def machine() -> Iterator[tuple[str, str]]:
    """Yields the names and values of versions and devices, and why any GPU is unused."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    yield "filmfed", filmfed.__version__
    yield "Python", platform.python_version()
    yield from installed_versions().items()
    yield "Platform", f"{platform.platform()}, {core_count()} cores, {memory:.0f} GiB"
    yield from sorted(item for item in os.environ.items() if item[0] in _VARIABLES)
    yield from _devices()


def _devices() -> Iterator[tuple[str, str]]:
    from filmfed.devices import gpu_problems
    from filmfed.devices.cards import cards

    driver = gpu_problems.nvidia_driver()
    if driver or not cards():
        yield (
            "NVIDIA driver",
            (driver.version or driver.complaint or "loaded") if driver else "none",
        )
    yield from (("Card", str(card)) for card in cards())
    problems = [*map(gpu_problems.why_card_would_fail, cards()), gpu_problems.why_gpu_is_unused()]
    yield from (("Warning", problem) for problem in dict.fromkeys(problems) if problem)


def gpu_status() -> tuple[bool, bool]:
    """Returns whether a run would use a GPU, and whether it would have to leave a card out."""
    from filmfed.devices.cards import cards
    from filmfed.devices.gpu_problems import why_card_would_fail, why_gpu_is_unused

    is_unfit = [bool(why_card_would_fail(card) or why_gpu_is_unused()) for card in cards()]
    return not all(is_unfit), any(is_unfit)


def _try_work(has_gpu: bool) -> dict[str, tuple[bool, str]]:
    """Returns, by the name of each trial, whether it passed and a few words on it."""
    routes, names = [Route("compiled", ("--compile=always",))], list(WORK)[:1]
    if has_gpu:
        routes, names = [*routes, Route("uncompiled", ("--compile=never",))], list(WORK)
    with tempfile.TemporaryDirectory() as folder:
        write_images(Path(folder, "data.npz"))
        found = run_routes({x: WORK[x].split() for x in names}, [*routes, CPU], Path(folder))
    return {
        f"{name}, {route.name}": _verdict(outcome, found[CPU].get(name))
        for route in found
        for name, outcome in found[route].items()
        if route != CPU or outcome.failure
    }


def _verdict(outcome: Outcome, on_cpu: Outcome | None) -> tuple[bool, str]:
    if outcome.failure:
        return False, f"FAILED. {outcome.failure}"
    if not (on_cpu and on_cpu.weights):
        return True, "ran"
    gap = outcome.difference_from(on_cpu)
    words = f"{gap:.1e} of the weights' movement from the CPU's result (limit {TOLERANCE})"
    return gap <= TOLERANCE, words if gap <= TOLERANCE else f"FAILED: {words}"


def write_images(path: Path) -> None:
    """Writes 8 clients of 8 images, in which each of 4 classes has its own colour."""
    rng, labels = np.random.default_rng(0), np.arange(64) % 4
    images = rng.integers(200, size=(4, 1, 1, 3))[labels] + rng.integers(56, size=(64, 16, 16, 3))
    np.savez(path, x_train=images.astype(np.uint8), y_train=labels, client_train=np.arange(64) // 8)


COMMAND = Command(Settings, main)
