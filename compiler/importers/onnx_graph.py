"""Find the tree operator in an ONNX file, and check that nothing around it changes what it computes."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from google.protobuf import descriptor_pb2, message, message_factory

from treekiln.compiler.importers.inputs import require, unsupported
from treekiln.core.aliases import Array
from treekiln.core.errors import quote

FLOAT, INT32, INT64, DOUBLE = 1, 6, 7, 11  # tensor types
_TENSOR_TYPES = {FLOAT: "<f4", 2: "u1", INT32: "<i4", INT64: "<i8", DOUBLE: "<f8"}
_TREE_OPERATORS = ("TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor")
_EXPORT_TREES = "Export the tree model alone, or load its own library's file."

# The part of ONNX's protocol that is read: each field's number, name and type. A star marks a list.
_MESSAGES = {
    "Model": "7 graph Graph, 8 opsets bytes*",
    "Graph": "1 nodes Node*, 5 constants Tensor*, 11 inputs Value*, 12 outputs Value*",
    "Node": "1 inputs string*, 2 outputs string*, 4 operator string, 5 attributes Attribute*, 7 domain string",
    "Attribute": "1 name string, 2 f float, 3 i int64, 4 s string, 5 t Tensor, 7 floats float*, 8 ints int64*, "
    "9 strings string*",
    "Tensor": "2 type int32, 4 floats float*, 5 int32s int32*, 7 int64s int64*, 8 name string, 9 raw bytes, "
    "10 doubles double*, 14 location int32",
    "Value": "1 name string, 2 type Type",
    "Type": "1 tensor TensorType",
    "TensorType": "1 element int32, 2 shape Shape",
    "Shape": "1 dimensions Dimension*",
    "Dimension": "1 size int64",
}


class Effect(NamedTuple):
    """What follows the trees: `scale * scores`, or the exponential of `scale * scores + shift`."""

    then_exp: bool = False
    scale: float = 1.0
    shift: float = 0.0


class TreeOperator(NamedTuple):
    name: str
    attributes: dict[str, Any]
    reads_float64: bool
    n_columns: int  # 0 if the graph does not say
    effect: Effect


@functools.cache
def _model_class() -> Any:
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="treekiln_onnx.proto", package="treekiln_onnx")
    for message_name, fields in _MESSAGES.items():
        described = file.message_type.add(name=message_name)
        for number, name, kind in map(str.split, fields.split(",")):
            label, kind = (field.LABEL_REPEATED if kind.endswith("*") else field.LABEL_OPTIONAL), kind.rstrip("*")
            typed: Any = {"type_name": kind} if kind in _MESSAGES else {"type": f"TYPE_{kind.upper()}"}
            described.field.add(name=name, number=int(number), label=label, **typed)
    return message_factory.GetMessages([file])["treekiln_onnx.Model"]


def find_tree_operator(content: bytes) -> TreeOperator:
    try:
        model = _model_class().FromString(content)
    except message.DecodeError:
        raise ValueError("it cannot be parsed") from None
    require(model.opsets and model.graph.outputs, "it ends early")
    graph = model.graph
    found = [node for node in graph.nodes if node.operator in _TREE_OPERATORS and node.domain == "ai.onnx.ml"]
    if len(found) != 1:
        raise unsupported(f"its graph has {len(found)} tree operators instead of one", _EXPORT_TREES)
    makers = {name: node for node in graph.nodes for name in node.outputs}
    constants = {tensor.name: tensor for tensor in graph.constants}

    name, before = _trace(found[0].inputs[0], makers, constants, None)
    (tensor,) = (each.type.tensor for each in graph.inputs if each.name == name)
    casts = [_attributes(node)["to"] for node in before if node.operator == "Cast"]
    if any(node.operator not in ("Identity", "Cast") for node in before) or not set(casts) <= {FLOAT, DOUBLE}:
        raise unsupported("its graph changes the input before the trees", _EXPORT_TREES)
    if tensor.element not in (FLOAT, DOUBLE, INT32, INT64):
        raise unsupported("its input is float16, or of another unusual type", _EXPORT_TREES)
    dimensions = [dimension.size for dimension in tensor.shape.dimensions]
    reads_float64 = FLOAT not in (tensor.element, *casts) and DOUBLE in (tensor.element, *casts)

    ends = [_trace(output.name, makers, constants, found[0]) for output in graph.outputs]
    ends = [(name, after) for name, after in ends if name not in constants]  # such as the list of classes
    require(ends and all(name in found[0].outputs for name, _ in ends), "an output does not come from the trees")
    on_labels = {node.operator for name, after in ends if name != found[0].outputs[-1] for node in after}
    if not on_labels <= {"Identity", "Cast"}:
        raise unsupported("its graph changes the labels after the trees", _EXPORT_TREES)
    effects = {_effect(after, constants) for name, after in ends if name == found[0].outputs[-1]}
    if len(effects) > 1:
        raise unsupported("its graph transforms the scores in several ways", _EXPORT_TREES)
    effect = effects.pop() if effects else Effect()
    return TreeOperator(
        found[0].operator, _attributes(found[0]), reads_float64, dimensions[-1] if dimensions else 0, effect
    )


def _trace(name: str, makers: dict[str, Any], constants: dict[str, Any], until: Any) -> tuple[str, list[Any]]:
    """Follow a value back to the graph's input or to `until`. Return its name there, and the nodes since."""
    nodes: list[Any] = []
    while name in makers and makers[name] != until:
        node = makers[name]
        is_known = node.operator in ("Identity", "Cast", "ZipMap", "Exp", "Mul", "Div")
        is_known &= node.domain in ("", "ai.onnx", "ai.onnx.ml")
        if not is_known or any(other not in constants for other in node.inputs[1:]):
            raise unsupported(f"its graph has the operator {quote(node.operator)}", _EXPORT_TREES)
        require(len(nodes) < min(len(makers), 1000), "its graph has a cycle")
        nodes.insert(0, node)
        name = node.inputs[0]
    return name, nodes


def _effect(nodes: list[Any], constants: dict[str, Any]) -> Effect:
    then_exp, scale, shift = Effect()
    for node in nodes:
        factors = np.unique(_tensor(constants[node.inputs[1]])) if node.operator in ("Mul", "Div") else np.ones(1)
        rounds = node.operator == "Cast" and _attributes(node)["to"] not in (FLOAT, DOUBLE)
        if rounds or len(factors) != 1 or (then_exp and (node.operator == "Exp" or factors[0] <= 0)):
            raise unsupported(f"its graph transforms the scores with {quote(node.operator)}", _EXPORT_TREES)
        factor = float(factors[0]) ** (-1 if node.operator == "Div" else 1)
        scale, shift = (scale, shift + math.log(factor)) if then_exp else (scale * factor, shift)
        then_exp |= node.operator == "Exp"
    return Effect(then_exp, scale, shift)


def _attributes(node: Any) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for attribute in node.attributes:
        for field, value in attribute.ListFields():
            if field.name == "t":
                values[attribute.name.removesuffix("_as_tensor")] = _tensor(value)
            elif field.name in ("floats", "ints"):
                values[attribute.name] = np.fromiter(value, np.float32 if field.name == "floats" else np.int64)
            elif field.name != "name":
                values[attribute.name] = list(value) if field.name == "strings" else value
    return values


def _tensor(tensor: Any) -> Array:
    if tensor.location:
        raise unsupported("it keeps its data in another file", "Save it as one file.")
    dtype = _TENSOR_TYPES[tensor.type]
    listed = tensor.floats or tensor.doubles or tensor.int32s or tensor.int64s
    return np.frombuffer(tensor.raw, dtype) if tensor.raw else np.fromiter(listed, dtype)
