"""`fl-sweep`."""

from filmfed import fl
from filmfed.flags.command import Command
from filmfed.flags.results import print_run, print_sweep


def main(config: fl.FederatedSweepConfig) -> int:
    """Runs the sweep, prints its runs or its best trial, and returns the exit status."""
    result = fl.sweep(config)
    if not config.charge_tuning:
        return print_sweep(result)
    chosen = result["tuning"]["settings"]
    print("Best trial:", *(f"--{name}={value:.4g}" for name, value in chosen.items()))
    return print_run(result)


COMMAND = Command(fl.FederatedSweepConfig, main)
