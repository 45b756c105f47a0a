"""The closed-form head takes features that are maps, as if they were flattened."""

import math

import numpy as np
import pytest

from filmfed import InputError, centralized, fl, models
from filmfed.imagesets import from_arrays
from filmfed.models.metrics import score
from filmfed.training.closed_form.fitting import check_fits_closed_form
from tests.fl import small


@pytest.mark.parametrize("is_federated", [True, False])
def test_a_head_on_pixels_learns_and_its_keras_model_agrees(tmp_path, is_federated):
    arrays = small.image_arrays((20, 20, 20))
    flags = {"model_type": "pixels", "image_size": 16, "adaptation": "head", "epsilon": math.inf}
    flags |= {"refinement_steps": 0, "output_dir": str(tmp_path)}
    if is_federated:
        result = fl.train(fl.FederatedConfig(algorithm="closed_form", **flags), from_arrays(arrays))
    else:
        config = centralized.TrainConfig(method="closed_form", **flags)
        result = centralized.train(config, from_arrays(arrays))
    assert result["test"]["accuracy"] > 0.9
    logits = np.asarray(models.load_keras_model(tmp_path)(arrays["x_test"].astype("f4")))
    assert score(logits, arrays["y_test"])["loss"] == pytest.approx(
        result["test"]["loss"], abs=1e-4
    )


def test_the_refusal_counts_the_features():
    with pytest.raises(InputError, match="up to 4,096 features, and there are 15,552"):
        check_fits_closed_form((8, 8, 243))
