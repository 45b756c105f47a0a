"""`fl-train`."""

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING

from tqdm import tqdm

from filmfed import fl
from filmfed.flags.command import Command
from filmfed.flags.federated import authors_flags
from filmfed.flags.results import print_run
from filmfed.flags.tables import readable_bytes
from filmfed.privacy.guarantee import statement
from filmfed.settings import setting

if TYPE_CHECKING:
    from filmfed.fl.planning.forecast import Forecast


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(authors_flags.AuthorsFlags):
    """Run"""

    dry_run: bool = setting(
        False, "Print the plan, and the ε, memory and time to expect. Train nothing."
    )


def _plan(forecast: "Forecast") -> Iterator[str]:
    config = forecast.config
    yield f"Dry run: nothing was trained. The run would go in {forecast.folder}."
    has_rounds = config.algorithm != "closed_form"
    rounds = (
        f"{config.total_rounds:,} rounds of {config.clients_per_round:,}" if has_rounds else "all"
    )
    yield (
        f"Plan: {config.algorithm} on {forecast.parameters:,} weights, with {rounds} of the "
        f"{forecast.population:,} clients, on {forecast.device}."
    )
    yield (
        f"Each client sends {readable_bytes(forecast.bytes_up_per_client)} and receives "
        f"{readable_bytes(forecast.bytes_down_per_client)}."
    )
    noise = forecast.noise_state_bytes
    of_which = f", of which {readable_bytes(noise)} is correlated noise" if noise else ""
    yield f"Memory: at least {readable_bytes(forecast.memory_bytes)}{of_which}."
    if disk := forecast.cache_bytes + forecast.client_state_bytes:
        yield f"Disk: {readable_bytes(disk)} more for features and what clients keep."
    seconds, each = forecast.caching_seconds, forecast.seconds_per_round
    parts = [f"{forecast.images_to_cache:,} images to cache"] if forecast.images_to_cache else []
    if each:
        seconds += each * forecast.rounds_left
        parts.append(f"{forecast.rounds_left:,} rounds at {each:.2g} s")
    of_what = f" ({' and '.join(parts)})" if parts else ""
    left_out = "evaluation"
    if config.closed_form_start or not has_rounds:
        left_out += " and the closed form's sums"
    yield f"Time: about {tqdm.format_interval(seconds)}{of_what} in one process, plus {left_out}."
    yield statement(forecast.privacy)
    if forecast.account:
        yield f"With this run: {forecast.account.sentence()}"


def main(config: fl.FederatedConfig, options: Options) -> int:
    """Trains, or prints the plan of a dry run, and returns the exit status."""
    if not options.dry_run:
        return print_run(fl.train(config))
    print(*_plan(fl.dry_run(config)), sep="\n")
    return 0


COMMAND = Command(fl.FederatedConfig, main, options=Options, translate=authors_flags.translate)
