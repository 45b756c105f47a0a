"""Checks and times the steps that `xla_export` wrote, on JAX's default device.

It needs only NumPy and a recent JAX. A time is of one compiled step with its arguments already on
the device: no decoding, transfer, aggregation or TensorFlow is in it. Each step also runs with
XLA's default precision, which on a GPU is TensorFloat-32, to show what filmfed gives up.
"""

import json
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend import backend

_TIMED_RUNS = 20


def replay(module: str, arguments: list[jax.Array]) -> tuple[list[np.ndarray], dict[str, Any]]:
    started, options = time.perf_counter(), backend.get_compile_options(1, 1)
    step = backend.get_backend().compile_and_load(module, jax.devices()[:1], options)
    compile_seconds, seconds = time.perf_counter() - started, []
    for _ in range(_TIMED_RUNS):
        started = time.perf_counter()
        outputs = jax.block_until_ready(step.execute(arguments))
        seconds.append(time.perf_counter() - started)
    timing = {"compile_seconds": compile_seconds, "seconds": statistics.median(seconds)}
    return [np.asarray(output) for output in outputs], timing


def relative_error(outputs: list[np.ndarray], expected: list[np.ndarray]) -> float:
    found = [output.ravel()[: len(want)] for output, want in zip(outputs, expected, strict=True)]
    difference = np.concatenate(found) - np.concatenate(expected)
    return float(np.linalg.norm(difference) / np.linalg.norm(np.concatenate(expected)))


def main() -> None:
    folder, names = Path(sys.argv[1]), sys.argv[2:]
    cases = json.loads((folder / "cases.json").read_text())
    arrays = dict(np.load(folder / "arrays.npz"))
    print(jax.devices()[0].device_kind, "with JAX", jax.__version__, flush=True)
    for name in names or cases:
        case, module = cases[name], (folder / f"{name}.mlir").read_text()
        arguments = [
            jax.numpy.asarray(np.resize(arrays[one["values"]], one["shape"]), one["dtype"])
            for one in case["arguments"]
        ]
        forms = {"as exported": module}
        if not name.endswith("mixed"):
            forms["default"] = module.replace("HIGHEST", "DEFAULT")
        for precision, text in forms.items():
            outputs, found = replay(text, arguments)
            expected = [arrays[key] for key in case["expected"]]
            if name == "clipped-sum":
                rows = np.concatenate([o.reshape(len(o), -1) for o in outputs], 1, dtype=np.float64)
                found["largest_norm_over_clip"] = np.linalg.norm(rows, axis=1).max()
            else:  # The last output is the loss, which would outweigh the updates.
                outputs, expected = outputs[:-1], expected[:-1]
            found["error"] = relative_error(outputs, expected)
            found["examples_per_second"] = case["examples"] / found["seconds"]
            print(json.dumps({"step": name, "precision": precision, **found}), flush=True)


if __name__ == "__main__":
    main()
