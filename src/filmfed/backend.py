"""TensorFlow, imported quietly and with its fast kernels. Import `tf` from here alone."""

import logging
import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # Off by default on AMD, and 6 times slower.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
os.environ.setdefault("NO_GCE_CHECK", "true")  # Or its file layer looks for a cloud metadata host.

import tensorflow as tf
from tensorflow.python.eager.context import eager_mode

if os.environ["TF_CPP_MIN_LOG_LEVEL"] == "3":
    tf.get_logger().setLevel(logging.ERROR)

# A GPU would round the factors of a clipped gradient to 10 bits, at times up and past the clip.
tf.config.experimental.enable_tensor_float_32_execution(False)

__all__ = ["eager_mode", "tf"]
