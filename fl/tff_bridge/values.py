"""TFF's values as tensors, and as the Python values that a computation takes and returns.

As tensors, a structure is a tuple, a sequence is a dataset's variant tensor, and a value that
differs among clients is a list. Any other federated value is just its member.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import attrs
import numpy as np

from filmfed.backend import tf
from filmfed.fl.tff_bridge.runtime import cannot_run, tff


def leaves(type_spec: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yields the path and type of each tensor, in the order in which graphs take them."""
    if isinstance(type_spec, tff.FederatedType):
        yield from leaves(type_spec.member, path)
    elif isinstance(type_spec, tff.StructType):
        for index, (name, element) in enumerate(tff.structure.iter_elements(type_spec)):
            yield from leaves(element, f"{path}/{name or index}".lstrip("/"))
    elif type_spec is not None:
        yield path, type_spec


def nested(flat: Iterable[Any], type_spec: Any) -> Any:
    """Returns flat values, one for each of a type's `leaves`, in nested tuples."""
    flat = iter(flat)
    if isinstance(type_spec, tff.FederatedType):
        return nested(flat, type_spec.member)
    if isinstance(type_spec, tff.StructType):
        return tuple(nested(flat, element) for element in type_spec)
    return next(flat)


def as_python(flat: Iterable[Any], type_spec: Any) -> Any:
    """Returns flat values, one for each of a type's `leaves`, in that type's containers."""
    return to_python(nested(flat, type_spec), type_spec)


def to_python(value: Any, type_spec: Any) -> Any:
    """Returns tensors as NumPy values in their type's containers. A sequence becomes a list."""
    if isinstance(type_spec, tff.FederatedType):
        if type_spec.all_equal:
            return to_python(value, type_spec.member)
        return [to_python(each, type_spec.member) for each in value]
    if isinstance(type_spec, tff.SequenceType):
        return [to_python(each, type_spec.element) for each in elements_of(value, type_spec)]
    if isinstance(type_spec, tff.StructType):
        pairs = zip(tff.structure.iter_elements(type_spec), value, strict=True)
        struct = tff.structure.Struct([(name, to_python(x, kind)) for (name, kind), x in pairs])
        return tff.types.type_to_py_container(struct, type_spec)
    if isinstance(type_spec, tff.FunctionType):
        raise cannot_run("a computation that returns a function")
    return np.asarray(value)[()] if tf.is_tensor(value) else value


def from_python(value: Any, type_spec: Any) -> Any:
    """Returns a Python value as tensors. It raises TypeError or the like if the type is wrong."""
    if isinstance(type_spec, tff.FederatedType):
        if type_spec.all_equal:
            return from_python(value, type_spec.member)
        return [from_python(each, type_spec.member) for each in value]
    if isinstance(type_spec, tff.SequenceType):
        if not isinstance(value, tf.data.Dataset):
            return sequence_of([from_python(each, type_spec.element) for each in value], type_spec)
        found = tf.nest.flatten(value.element_spec)
        specs, _ = _components(type_spec)
        if len(found) != len(specs) or not all(map(tf.TensorSpec.is_compatible_with, specs, found)):
            raise TypeError(f"A dataset has elements of {value.element_spec}.")
        return tf.data.experimental.to_variant(value)
    if isinstance(type_spec, tff.StructType):
        if attrs.has(type(value)):
            value = attrs.asdict(value, recurse=False)
        pairs = tff.structure.iter_elements(type_spec)
        if isinstance(value, Mapping):
            return tuple(from_python(value[name], kind) for name, kind in pairs)
        return tuple(from_python(x, kind) for x, (_, kind) in zip(value, pairs, strict=True))
    if isinstance(type_spec, tff.FunctionType):
        raise cannot_run("a computation that takes a function")
    tensor = tf.convert_to_tensor(value, tf.as_dtype(type_spec.dtype))
    tensor.shape.assert_is_compatible_with(type_spec.shape)
    return tensor


def sequence_of(elements: list[Any], type_spec: Any) -> tf.Tensor:
    """Returns the sequence of this type that has these elements, which are tensors already."""
    specs, order = _components(type_spec)
    if not elements:
        blank = tuple(tf.zeros([size or 0 for size in x.shape], x.dtype) for x in specs)
        return tf.data.experimental.to_variant(tf.data.Dataset.from_tensors(blank).take(0))
    # Unlike `from_list`, the operation itself takes batches of different sizes.
    return tf.raw_ops.ListDataset(
        tensors=[flat[index] for flat in map(tf.nest.flatten, elements) for index in order],
        output_types=[spec.dtype for spec in specs],
        output_shapes=[spec.shape for spec in specs],
    )


def elements_of(sequence: tf.Tensor, type_spec: Any) -> Iterator[Any]:
    """Yields the elements of a sequence of this type, as tensors."""
    specs, order = _components(type_spec)
    for row in tf.data.experimental.from_variant(sequence, specs):
        yield nested([row[place] for place in np.argsort(order)], type_spec.element)


def _components(sequence_type: Any) -> tuple[tuple[tf.TensorSpec, ...], list[int]]:
    """Returns a dataset's specs, and the leaf that each is. Unlike TFF, `tf.data` sorts dicts."""
    types = [kind for _, kind in leaves(sequence_type.element)]
    order = tf.nest.flatten(as_python(range(len(types)), sequence_type.element))
    specs = [tf.TensorSpec(kind.shape, kind.dtype) for kind in types]
    return tuple(specs[index] for index in order), order
