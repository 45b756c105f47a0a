"""`auto`'s head on `femnist`, beside rounds of FiLM that start from such a head. Runs resume."""

import argparse
from pathlib import Path

from benchmarks.accuracy.runs import over_seeds, test_score

FILM = ("--adaptation=film", "--total_rounds=10", "--rounds_per_eval=0")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_path", help="femnist, as .npz")
    parser.add_argument("--epsilons", nargs="+", default=["8", "inf"])
    parser.add_argument("--output_dir", type=Path, default=Path("runs/film"))
    options = parser.parse_args()
    print("| ε | Head | FiLM |\n| --- | --- | --- |")
    for epsilon in options.epsilons:
        flags = [f"--data_path={options.data_path}", "--image_size=32", "--algorithm=auto"]
        flags.append(f"--epsilon={epsilon}")
        head = test_score(over_seeds(options.output_dir, flags))
        film = test_score(over_seeds(options.output_dir, [*flags, *FILM]))
        print(f"| {epsilon} | {head} | {film} |", flush=True)


if __name__ == "__main__":
    main()
