"""Changes to a TFLite model for which its converter has no option."""

from filmfed.backend import tf  # noqa: F401  It must be the first to import TensorFlow.

# isort: split
from tensorflow.lite.python import schema_py_generated as schema
from tensorflow.lite.tools import flatbuffer_utils

_DEQUANTIZE = schema.BuiltinOperator.DEQUANTIZE
_BY_CHANNEL = 5  # The first version of that operator to take a scale for each channel.
_WITH_KERNELS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")


def with_default_size(content: bytes, size: int) -> bytes:
    """Returns the model with an input of `size` by `size`, in place of 1×1, until it is resized."""
    edited = bytearray(content)
    graph = schema.Model.GetRootAs(edited).Subgraphs(0)
    graph.Tensors(graph.Inputs(0)).ShapeAsNumpy()[1:3] = size
    return bytes(edited)


def with_float_activations(content: bytes) -> bytes:
    """Returns the model with each 8-bit kernel expanded to float32 before it is used.

    An operator that is given an 8-bit kernel rounds its input to 8 bits too, which costs accuracy.
    """
    model = flatbuffer_utils.convert_bytearray_to_object(content)
    code = schema.OperatorCodeT()
    code.builtinCode = code.deprecatedBuiltinCode = _DEQUANTIZE
    code.version = _BY_CHANNEL
    model.operatorCodes.append(code)
    for graph in model.subgraphs:
        for operator in list(graph.operators):
            if flatbuffer_utils.opcode_to_name(model, operator.opcodeIndex) not in _WITH_KERNELS:
                continue
            x, kernel, *rest = operator.inputs
            if graph.tensors[kernel].type != schema.TensorType.INT8:
                continue
            expanded, expansion = schema.TensorT(), schema.OperatorT()
            expanded.type, expanded.shape = schema.TensorType.FLOAT32, graph.tensors[kernel].shape
            expansion.opcodeIndex = len(model.operatorCodes) - 1
            expansion.inputs, expansion.outputs = [kernel], [len(graph.tensors)]
            operator.inputs = [x, len(graph.tensors), *rest]
            graph.tensors.append(expanded)
            graph.operators.insert(0, expansion)
    return bytes(flatbuffer_utils.convert_object_to_bytearray(model))
