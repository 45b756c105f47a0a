"""What Keras 3 and tf-keras do differently with variables."""

from typing import Any

from filmfed.backend import tf


def tf_variable(variable: Any) -> tf.Variable:
    """Returns a Keras variable's `tf.Variable`.

    In tf-keras it is one, and in Keras 3 it wraps one.
    """
    return variable if isinstance(variable, tf.Variable) else variable.value
