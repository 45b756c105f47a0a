"""Trains once in one process, and once on the hosts of hosts.sh, of which one is cut off."""

import dataclasses
import importlib.util
import os
import subprocess
import sys
import time
from pathlib import Path

from filmfed import fl
from filmfed.training.workers import Workers

CONFIG = fl.FederatedConfig(
    data_path="data.npz",
    random_weights=True,
    width=4,
    image_size=16,
    feature_block=1,
    adaptation="head",
    total_rounds=4,
    clients_per_round=8,
    client_batch_size=2,
    noise_multiplier=0.5,
    accountant="rdp",
    noise_seed=1,
    rounds_per_eval=0,
    output_dir="one_process",
)


def cut_off_in_its_second_round(task):
    """The third host loses its cable when it has trained its share, but not yet sent it."""

    def watched(worker, item):
        result, host = task(worker, item), os.environ["HOST_NUMBER"]
        with open("shares_trained", "a") as log:
            log.write(host)
        while len(set(Path("shares_trained").read_text())) < 3:  # So that no host starts too late.
            time.sleep(0.1)
        if host == "3" and Path("shares_trained").read_text().count(host) == 2:
            subprocess.run(["ip", "-n", "switch", "link", "set", "port3", "nomaster"], check=True)
        return result

    return watched


def users_rule():
    """From a module under a name that no worker can import."""
    spec = importlib.util.spec_from_file_location("mine", Path(__file__).with_name("sign_rule.py"))
    sys.modules["mine"] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.SignSgd()


def main():
    rule = users_rule()
    fl.train(CONFIG, client_rule=rule)
    while not all(Path(f"host{number}_is_up").exists() for number in (1, 2, 3)):
        time.sleep(0.1)
    plain_map = Workers.map
    Workers.map = lambda self, task, items: plain_map(
        self, cut_off_in_its_second_round(task), items
    )
    on_the_cluster = dataclasses.replace(CONFIG, ray_address="10.0.0.1:6379", output_dir="cluster")
    fl.train(on_the_cluster, client_rule=rule)


if __name__ == "__main__":
    main()
