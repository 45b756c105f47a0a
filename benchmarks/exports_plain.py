"""Prints an export's logits for image files, or for the `x_test` of a `.npz`, without filmfed.

`exports.py` runs this in a Python that has only the runtimes and Pillow. Nothing here resizes.
"""

import importlib.util
import json
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image


def load(path: str) -> Callable[[np.ndarray], Any]:
    """Returns a function from uint8 [images, height, width, 3] to logits."""
    if path.endswith(".onnx"):
        import onnxruntime

        session = onnxruntime.InferenceSession(path)
        return lambda images: session.run(["logits"], {"images": images.astype("f4")})[0]
    if path.endswith(".tflite"):
        from ai_edge_litert.interpreter import Interpreter

        runner = Interpreter(path).get_signature_runner()
        return lambda images: runner(images=images.astype("f4"))["logits"]
    if path.endswith(".keras"):
        import keras

        return keras.models.load_model(path)
    import tensorflow as tf

    return tf.saved_model.load(path)


def main() -> None:
    if importlib.util.find_spec("filmfed"):
        sys.exit("This Python has filmfed. Give one that has only the runtimes.")
    export, *files = sys.argv[1:]
    if files[0].endswith(".npz"):
        images = np.load(files[0])["x_test"]
    else:
        images = [np.asarray(Image.open(file).convert("RGB")) for file in files]
    model = load(export)
    print(json.dumps([np.asarray(model(image[None]))[0].tolist() for image in images]))


if __name__ == "__main__":
    main()
