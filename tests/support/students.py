"""A student that needs no training: its logits are ten times the means of red, green and blue."""

import hashlib
from io import BytesIO

import onnx
from PIL import Image

from hkd.preprocess import Preprocess
from hkd.resources import Artifact
from hkd_store import attempts, leases
from hkd_store.folders import Written
from tests.support.store import PROJECT, RESULT, WEIGHTS, claim_job, ready_dataset, submit

COLOURS = ["red", "green", "blue"]
_GRAPH = """
<ir_version: 8, opset_import: ["": 17]>
colours (float[batch, 3, 16, 16] images) => (float[batch, 3] logits) <float ten = {10}> {
    means = ReduceMean<axes = [2, 3], keepdims = 0>(images)
    logits = Mul(means, ten)
}"""


def colour_student(classes=COLOURS, preprocess=None):
    model = onnx.parser.parse_model(_GRAPH)
    preprocess = preprocess or Preprocess.of(classes, (16, 16), "crop")
    onnx.helper.set_model_props(model, {"preprocess": preprocess.model_dump_json()})
    return model.SerializeToString()


def photo(colour, size=(40, 30), format="PNG"):
    file = BytesIO()
    Image.new("RGB", size, colour).save(file, format)
    return file.getvalue()


def job_with(store, files, project=PROJECT):
    """The id of a job that has succeeded with the artifacts {name: bytes}."""
    job = submit(store, ready_dataset(store, str(hash(tuple(files.items()))), project), project)
    lease = claim_job(store)
    prefix, artifacts = leases.stage(store, lease, "test"), []
    for name, data in files.items():
        (file := store.settings.home / "to-store").write_bytes(data)
        store.storage.put(prefix, [(name, file)])
        sha256 = hashlib.sha256(data).hexdigest()
        artifacts.append(Artifact(name=name, bytes=len(data), sha256=sha256))
    written = Written(prefix, store.storage.size(prefix))
    attempts.publish(store, lease, written, artifacts, RESULT, WEIGHTS)
    return job
