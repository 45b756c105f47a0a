"""`fl-sweep`."""

import dataclasses

from tqdm import tqdm

from filmfed import fl
from filmfed.console import log
from filmfed.flags.command import Command
from filmfed.flags.results import print_run, print_sweep
from filmfed.flags.tables import print_table, readable_bytes
from filmfed.privacy.guarantee import rounded_up
from filmfed.settings import Settings, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(Settings):
    """Run"""

    dry_run: bool = setting(
        False, "Print the runs, ε, memory and time of each point of the grid. Train nothing."
    )


def _print_plan(config: fl.FederatedSweepConfig) -> None:
    from filmfed.fl.sweeping import forecasts  # SciPy is too slow to import for --help.
    from filmfed.flags.sweep_table import shown

    rows, runs, seconds, memory = [], 0, 0.0, 0
    caches: dict[tuple[object, ...], tuple[float, int]] = {}
    for cell, count, left, each in forecasts(config):
        flags = each.config
        rounds = flags.total_rounds if each.seconds_per_round else 0
        own = left * (rounds or 0) * (each.seconds_per_round or 0)
        privacy = each.privacy
        rows.append(
            {axis: shown(value) for axis, value in cell.items()}
            | {
                "runs": str(count) if left == count else f"{left} of {count} left",
                "true ε": rounded_up(privacy.epsilon) if privacy else "not private",
                "δ": rounded_up(privacy.delta) if privacy else "",
                "client sends": readable_bytes(each.bytes_up_per_client),
                "time": tqdm.format_interval(own),
            }
        )
        log.info(
            "Planned: %s", ", ".join(f"{name} {text}" for name, text in rows[-1].items() if text)
        )
        runs, seconds, memory = runs + left, seconds + own, max(memory, each.memory_bytes)
        # Runs on the same images and the same backbone fill one cache.
        key = (flags.dataset_name, flags.data_path, flags.model_type, flags.image_size)
        caches[key] = max(caches.get(key, (0, 0)), (each.caching_seconds, each.cache_bytes))
    caching, disk = map(sum, zip(*caches.values(), strict=True))
    print("Dry run: nothing was trained. Each ε is that of one run.")
    print_table(rows)
    print(f"Memory: at least {readable_bytes(memory)}.")
    if disk:
        print(f"Disk: {readable_bytes(disk)} for features, in {tqdm.format_interval(caching)}.")
    print(
        f"Time: about {tqdm.format_interval(seconds + caching)} for {runs:,} runs on "
        f"{each.device} in one process, plus each run's loading and evaluation."
    )


def main(config: fl.FederatedSweepConfig, options: Options) -> int:
    """Runs the sweep, or plans it in a dry run, prints the outcome, and returns the exit status."""
    if options.dry_run:
        _print_plan(config)
        return 0
    result = fl.sweep(config)
    if not config.charge_tuning:
        return print_sweep(result)
    chosen = result["tuning"]["settings"]
    print("Best trial:", *(f"--{name}={value:.4g}" for name, value in chosen.items()))
    return print_run(result)


COMMAND = Command(fl.FederatedSweepConfig, main, options=Options)
