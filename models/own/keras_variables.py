"""What Keras 3 and tf-keras do differently with variables."""

from typing import Any

from filmfed.backend import tf


def tf_variable(variable: Any) -> tf.Variable:
    """tf-keras's variables are TensorFlow's. Those of Keras 3 wrap one."""
    return variable if isinstance(variable, tf.Variable) else variable.value
