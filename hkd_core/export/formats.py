"""How each format is written, and how a user loads it."""

import logging
import zipfile
from collections.abc import Callable
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import onnx
import torch
from torch import Tensor

# torch 2.16 has TorchScript still, but no longer names these functions in `torch.jit`.
from torch.jit._serialization import load as jit_load
from torch.jit._serialization import save as jit_save
from torch.jit._trace import trace as jit_trace

from hkd.latency import open_onnx
from hkd.preprocess import Preprocess
from hkd.spec import OPSET, Format
from hkd_core.models.create import restore
from hkd_core.models.network import Network
from hkd_core.models.sources import Built
from hkd_core.weights.file import load_weights

INT8_FILE = "student.int8.onnx"
# Below this, torch's exporter converts its graph down, and keeps this opset where that fails.
LEAST_DYNAMO_OPSET = 18
Predict = Callable[[Tensor], Tensor]


def _example(network: Network) -> Tensor:
    """Two images: with one, the exporter would fix the batch size."""
    return network.example(2).contiguous()


def write_onnx(student: Built, preprocess: Preprocess, file: Path, opset: int = OPSET) -> None:
    if opset < LEAST_DYNAMO_OPSET:
        _trace_onnx(student.network, preprocess, file, opset)
        return
    for exporter in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(exporter).setLevel(logging.ERROR)
    # In place, these take a third of a MobileNet's export. A user's module may rely on it.
    for layer in student.network.modules() if student.is_timm else ():
        if isinstance(layer, torch.nn.ReLU6 | torch.nn.Hardswish):
            layer.inplace = False
    program = torch.onnx.export(
        student.network,
        (_example(student.network),),
        input_names=["images"],
        output_names=["logits"],
        dynamic_shapes=[{0: torch.export.Dim("batch")}],
        opset_version=opset,
        dynamo=True,
        verbose=False,
    )
    assert program is not None
    model, graph = program.model, program.model.graph
    # The exporter notes the server's paths and stack traces all over the graph.
    nodes = list(graph.all_nodes())
    values = [value for node in nodes for value in (*node.inputs, *node.outputs) if value]
    parts: list[Any] = [model, graph, *nodes, *values]
    for part in parts:
        part.metadata_props.clear()
    model.metadata_props["preprocess"] = preprocess.model_dump_json()
    program.save(file, external_data=False)


def _trace_onnx(network: Network, preprocess: Preprocess, file: Path, opset: int) -> None:
    traced: Any = BytesIO()
    torch.onnx.export(
        network,
        (_example(network),),
        traced,
        input_names=["images"],
        output_names=["logits"],
        dynamic_axes={"images": {0: "batch"}, "logits": {0: "batch"}},
        opset_version=opset,
        dynamo=False,
    )
    model = onnx.load_from_string(traced.getvalue())
    model.metadata_props.add(key="preprocess", value=preprocess.model_dump_json())
    file.write_bytes(model.SerializeToString())


def load_onnx(file: Path, _student: Built | None = None) -> Predict:
    session = open_onnx(file, torch.get_num_threads())
    return lambda images: torch.from_numpy(session.run(["logits"], {"images": images.numpy()})[0])


def write_torchscript(student: Built, preprocess: Preprocess, file: Path) -> None:
    traced = BytesIO()
    jit_save(
        jit_trace(student.network, _example(student.network), check_trace=False),
        traced,
        _extra_files={"preprocess.json": preprocess.model_dump_json()},
    )
    # The debug records hold the server's paths, and loading does not need them.
    with zipfile.ZipFile(traced) as source, zipfile.ZipFile(file, "w") as target:
        for name in source.namelist():
            if not name.endswith(".debug_pkl"):
                target.writestr(zipfile.ZipInfo(name), source.read(name))


def load_torchscript(file: Path, _student: Built) -> Predict:
    module: Predict = jit_load(file)
    return module


def write_pt2(student: Built, preprocess: Preprocess, file: Path) -> None:
    program = torch.export.export(
        student.network,
        (_example(student.network),),
        dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}],
    )
    program.example_inputs = None
    for graph in program.graph_module.modules():
        for node in graph.graph.nodes if isinstance(graph, torch.fx.GraphModule) else ():
            node.meta.pop("stack_trace", None)  # it holds the server's paths
    archive, extras = BytesIO(), {"preprocess.json": preprocess.model_dump_json()}
    torch.export.save(program, archive, extra_files=extras)
    file.write_bytes(archive.getbuffer())


def load_pt2(file: Path, _student: Built) -> Predict:
    module: Predict = torch.export.load(file).module()
    return module


def write_safetensors(student: Built, preprocess: Preprocess, file: Path) -> None:
    student.save(file, preprocess.fit)


def load_safetensors(file: Path, student: Built) -> Predict:
    if student.is_timm:
        return Network(restore(file)[0], student.network.image_size).eval()
    for parameter in student.network.parameters():
        parameter.zero_()
    student.network.model.load_state_dict(load_weights(file)[0])
    return student.network


class FileFormat(NamedTuple):
    name: str
    write: Callable[[Built, Preprocess, Path], None]
    load: Callable[[Path, Built], Predict]


FORMATS: dict[Format, FileFormat] = {
    "onnx": FileFormat("student.onnx", write_onnx, load_onnx),
    "torchscript": FileFormat("student.torchscript.pt", write_torchscript, load_torchscript),
    "pt2": FileFormat("student.pt2", write_pt2, load_pt2),
    "safetensors": FileFormat("student.safetensors", write_safetensors, load_safetensors),
}
"""Those that compute the student exactly."""
