"""Without an extra's library, only what needs it fails, and says how to install it."""

import subprocess
import sys

SCRIPT = """
import sys
sys.modules.update(dict.fromkeys(["kymatio", "tensorflow_hub", "tf2onnx", "onnx"]))

from filmfed import InputError
from filmfed.models.backbones.backbone import load_extractor
from filmfed.models.catalog import BackboneSettings
from filmfed.models.saving.formats import write_onnx

def load(model_type, **settings):
    return load_extractor(BackboneSettings(model_type=model_type, **settings))

load("dct")
for attempt in (
    lambda: load("scatternet"),
    lambda: load("scatternet", image_size=128),
    lambda: load("scat_rn18", random_weights=True),
    lambda: load("hub", restore_model_path="absent"),
    lambda: write_onnx(None, None),
):
    try:
        attempt()
    except InputError as error:
        print(error)
"""


def test_only_what_needs_a_missing_library_fails_and_names_its_extra():
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT], text=True)
    needs = [("The scattering transform", "kymatio", "scattering")] * 3
    needs += [
        ("--model_type=hub", "tensorflow_hub", "hub"),
        ("Exporting to ONNX", "tf2onnx", "onnx"),
    ]
    assert printed.splitlines() == [
        f"{what} needs the package {package}, which is not installed. "
        f"Install it with: pip install 'filmfed[{extra}]'"
        for what, package, extra in needs
    ]
