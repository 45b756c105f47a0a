import numpy as np
import pytest

from filmfed import InputError
from filmfed.centralized import SweepConfig, sweep
from tests.centralized.small import config_of


def test_a_sweep_runs_every_point_lists_failures_and_resumes(tmp_path):
    path = tmp_path / "features.npz"
    np.savez(path, x_train=np.eye(12, dtype=np.float32), y_train=np.arange(12) % 2)

    def swept(shots):
        config = config_of(
            tmp_path / "sweep",
            SweepConfig,
            data_path=path,
            method="prototypes",
            seeds=2,
            grid=(f"examples_per_class={shots}", "epsilon=1"),
            noise_seed=None,
        )
        return sweep(config)["runs"]

    first = swept("2")
    written = {path: path.read_bytes() for path in tmp_path.glob("sweep/*/weights.safetensors")}
    wider = swept("2,7")
    assert [run["settings"]["seed"] for run in first] == [0, 1]
    assert [run.pop("account")["runs"] for run in (*first, *wider[:2])] == [1, 2, 2, 2]
    assert wider[:2] == first and all(run["privacy"]["epsilon"] <= 1 for run in first)
    assert ["too many" in run["error"] for run in wider[2:]] == [True, True]
    assert len(written) == 2 and all(path.read_bytes() == written[path] for path in written)


@pytest.mark.parametrize(
    "axis, message", [("epsilon=1,-1", "at least 0"), ("epochs=1", "--epsilon")]
)
def test_a_bad_grid_is_refused_before_any_run(tmp_path, axis, message):
    with pytest.raises(InputError, match=message):
        sweep(config_of(tmp_path / "sweep", SweepConfig, dataset_name="digits", grid=(axis,)))
    assert not (tmp_path / "sweep").exists()
