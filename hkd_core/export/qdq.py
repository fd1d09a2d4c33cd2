"""Rewrites a float ONNX graph in the QDQ form, with any of its tensors left in float.

onnxruntime's quantiser calibrates and rewrites in one call that takes seconds, and leaves in float
the weights of any layer that it skips. Finding the sensitive tensors takes a hundred rewrites, and
a small file needs 8-bit weights in float layers too.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

Array = NDArray[Any]

# Weights are rounded to the integers from minus this to this.
LARGEST_CODE = 127
# Without VNNI, x86 adds pairs of products in 16 bits, which saturate beyond 2 × 255 × 64. Any file
# may be taken to such a device. Depthwise convolutions are summed in 32 bits even there.
LARGEST_PAIRED_CODE = 64
# Runtimes fold these into the convolution before them.
_CLAMPS = ("Relu", "Clip")
# Below this input HardSwish gives zero, so lower ones need no codes.
_HARDSWISH_FLOOR = -3


class Seen(NamedTuple):
    """What calibration saw of an activation."""

    low: float
    high: float
    means: Array
    """Of each channel."""


class Layer(NamedTuple):
    """A convolution or a product with fixed weights. Tensors are given by name."""

    position: int
    input: str
    weight: str
    output: str | None
    """A convolution's, after any clamp. An integer product can give floats."""
    axis: int
    """Of the weight's output channels."""

    @property
    def activations(self) -> set[str]:
        return {self.input, self.output or self.input}

    @property
    def tensors(self) -> set[str]:
        """The layer runs on integers if all of these are quantised."""
        return {self.weight, *self.activations}


class Graph:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = model
        self.constants = {it.name: numpy_helper.to_array(it) for it in model.graph.initializer}
        self._readers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        for node in model.graph.node:
            for name in node.input:
                self._readers[name].append(node)
        self.layers = [it for n in range(len(model.graph.node)) if (it := self._layer(n))]

    def _layer(self, position: int) -> Layer | None:
        node = self.model.graph.node[position]
        if node.op_type not in ("Conv", "Gemm", "MatMul") or node.input[0] in self.constants:
            return None
        weight = self.constants.get(node.input[1])
        if weight is None or weight.dtype != np.float32:
            return None
        if node.op_type != "Conv":
            transposed = {it.name for it in node.attribute if it.name.startswith("trans") and it.i}
            layer = Layer(position, node.input[0], node.input[1], None, int(not transposed))
            return layer if weight.ndim == 2 and "transA" not in transposed else None
        after = self._sole_reader(node.output[0])
        last = after if after and after.op_type in _CLAMPS else node
        return Layer(position, node.input[0], node.input[1], last.output[0], 0)

    def _sole_reader(self, name: str) -> onnx.NodeProto | None:
        return self._readers[name][0] if len(self._readers[name]) == 1 else None

    def channel_means(self, name: str, value: Array) -> Array:
        """Of a batch of the activation `name`. Empty unless a layer with a bias may read it."""
        if all(node.op_type not in ("Conv", "Gemm") for node in self._readers[name]):
            return np.empty(0, np.float32)
        means: Array = value.mean(axis=(0, *range(2, value.ndim)))
        return means

    def showing(self, names: Collection[str]) -> bytes:
        """The float model, with these tensors as outputs too."""
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        shown = {it.name for it in model.graph.output}
        model.graph.output.extend(onnx.ValueInfoProto(name=n) for n in names if n not in shown)
        serialised: bytes = model.SerializeToString()
        return serialised

    def quantised(self, tensors: Collection[str], seen: Mapping[str, Seen]) -> bytes:
        """Weights get a scale for each channel, and activations one for their whole range."""
        grids = {name: self._grid(name, seen[name]) for name in seen if name in tensors}
        layers = {layer.position: layer for layer in self.layers if layer.weight in tensors}
        writer, rounded = _Writer(), dict[str, str]()
        for position, original in enumerate(self.model.graph.node):
            node = onnx.NodeProto()
            node.CopyFrom(original)
            for slot, name in enumerate(original.input):
                if name in grids:
                    if name not in rounded:
                        rounded[name] = writer.round_trip(name, *grids[name])
                    node.input[slot] = rounded[name]
            if layer := layers.get(position):
                input_scale = grids[layer.input][0] if layer.activations <= grids.keys() else None
                node.input[1:] = self._parameters(
                    layer, seen[layer.input].means, input_scale, writer
                )
            writer.nodes.append(node)
        replaced = {name for position in layers for name in self.model.graph.node[position].input}
        unused = replaced - {name for node in writer.nodes for name in node.input}
        old = self.model.graph
        kept = [it for it in old.initializer if it.name not in unused]
        model = helper.make_model(
            helper.make_graph(
                writer.nodes, old.name, old.input, old.output, kept + writer.constants
            ),
            ir_version=self.model.ir_version,
            opset_imports=self.model.opset_import,
            functions=self.model.functions,
        )
        model.metadata_props.extend(self.model.metadata_props)
        serialised: bytes = model.SerializeToString()
        return serialised

    def _grid(self, name: str, seen: Seen) -> tuple[Array, Array]:
        """The scale and the zero point."""
        low, high, reader = min(seen.low, 0), max(seen.high, 0), self._sole_reader(name)
        if reader and reader.op_type == "HardSwish":
            low = max(low, _HARDSWISH_FLOOR)
        scale = max(high - low, 1e-6) / 255
        return np.array(scale, np.float32), np.array(min(np.ceil(-low / scale), 255), np.uint8)

    def _is_depthwise(self, layer: Layer) -> bool:
        attributes = self.model.graph.node[layer.position].attribute
        groups = next((it.i for it in attributes if it.name == "group"), 1)
        return groups > 1 and self.constants[layer.weight].shape[:2] == (groups, 1)

    def _parameters(
        self, layer: Layer, means: Array, input_scale: Array | None, writer: "_Writer"
    ) -> list[str]:
        """Its new weight and bias. With `input_scale`, the layer runs on integers."""
        weight, names = self.constants[layer.weight], self.model.graph.node[layer.position].input
        others = tuple(axis for axis in range(weight.ndim) if axis != layer.axis)
        is_paired = input_scale is not None and not self._is_depthwise(layer)
        largest = LARGEST_PAIRED_CODE if is_paired else LARGEST_CODE
        scale = np.maximum(np.abs(weight).max(others) / largest, 1e-12)
        bias = self.constants.get(names[2]) if len(names) > 2 else None
        if bias is not None and bias.shape != scale.shape:
            bias = None
        if bias is not None and input_scale is not None:
            # A dead channel's tiny scale would take its bias beyond 32 bits.
            scale = np.maximum(scale, np.abs(bias) / input_scale / 2**30)
        steps = np.expand_dims(scale, others)
        codes = np.rint(weight / steps).astype(np.int8)
        if input_scale is None:
            new = writer.widen(codes, steps)
        else:
            new = writer.dequantise(codes, scale, layer.axis)
        if bias is None:
            return [new, *names[2:]]
        bias = bias - _drift(np.moveaxis(codes * steps - weight, layer.axis, 0), means)
        if input_scale is None:
            return [new, writer.constant(bias)]
        scale = scale * input_scale
        return [new, writer.dequantise(np.rint(bias / scale).astype(np.int32), scale, 0)]


def _drift(error: Array, means: Array) -> Array:
    """What the weights' rounding `error`, outputs × inputs × kernel, adds to each mean output."""
    outputs, inputs = error.shape[:2]
    groups = means.reshape(-1, 1, inputs, 1)
    drift: Array = (error.reshape(len(groups), outputs // len(groups), inputs, -1) * groups).sum(
        (2, 3)
    )
    return drift.ravel()


class _Writer:
    """Collects a graph's nodes and new constants. Its methods return the name of their result."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def round_trip(self, name: str, scale: Array, zero: Array) -> str:
        grid = [self.constant(scale), self.constant(zero)]
        return self._node("DequantizeLinear", [self._node("QuantizeLinear", [name, *grid]), *grid])

    def dequantise(self, codes: Array, scale: Array, axis: int) -> str:
        parts = codes, scale.astype(np.float32), np.zeros(len(scale), codes.dtype)
        return self._node("DequantizeLinear", [self.constant(it) for it in parts], axis=axis)

    def widen(self, codes: Array, steps: Array) -> str:
        """Runtimes do this once, on loading, where they would dequantise at every run."""
        floats = self._node("Cast", [self.constant(codes)], to=onnx.TensorProto.FLOAT)
        return self._node("Mul", [floats, self.constant(steps.astype(np.float32))])

    def constant(self, value: Array) -> str:
        self.constants.append(numpy_helper.from_array(value, f"qdq_c{len(self.constants)}"))
        return self.constants[-1].name

    def _node(self, kind: str, inputs: list[str], **attributes: Any) -> str:
        name = f"qdq_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name
