"""`hkd`, with an engine that needs no torch. All else is real, down to the child's entry point.

Its weights are a hash of the steps that it took, so one that is skipped or taken twice shows.
"""

import hashlib
import json
import runpy
import sys
import time

from hkd.resources import Measurement, Progress, Result, Score
from hkd_core.host import Stopped
from hkd_core.memory import LIMITS, Memory

COMMAND = [sys.executable, "-P", __file__]
CHILD = [*COMMAND, "child"]
STEPS_PER_EPOCH = 5
STEP_SECONDS = 0.02
EXPORT_SECONDS = 0.1
DEAF = 13
"""A job with this seed never stops when it is asked to."""


def run_job(spec, dataset, weights, out, host):
    training, step, learnt = spec.training, 0, ""
    while not step and (file := host.load_checkpoint()):
        try:
            step, learnt = json.loads(file.read_text())
            host.log(f"Resuming after step {step}.")
        except ValueError:
            host.log("The checkpoint is damaged.")
            host.discard_checkpoint()
    host.progress("distilling", Progress(step=step))
    memory = Memory(host.scratch, (host.load_plan() or {}).get(LIMITS, {}))
    with memory.limited("the distilling phase", training.batch_size):
        while step < training.epochs * STEPS_PER_EPOCH:
            time.sleep(STEP_SECONDS)
            epoch, step = step // STEPS_PER_EPOCH + 1, step + 1
            learnt = hashlib.sha256(f"{learnt}{step}".encode()).hexdigest()
            epoch_ended = step % STEPS_PER_EPOCH == 0
            at = {"phase": "distilling", "epoch": epoch, "step": step}
            for kind in ("step", "epoch")[: 1 + epoch_ended]:
                host.measure(Measurement(kind=kind, **at, values={"loss": int(learnt[:4], 16)}))
            stopping = host.should_stop() and training.seed != DEAF
            if epoch_ended or stopping:
                (file := host.scratch / "checkpoint").write_text(json.dumps([step, learnt]))
                host.save_checkpoint(file)
            if stopping:
                raise Stopped
    host.progress("exporting", Progress())
    # A call has the report stored at once.
    host.load_plan()
    time.sleep(EXPORT_SECONDS)
    return export(learnt.encode(), out)


def export(learnt, out):
    info = json.dumps({"version": 1, "architecture": "test_resnet", "classes": ["a", "b"]})
    tensor = {"dtype": "U8", "shape": [len(learnt)], "data_offsets": [0, len(learnt)]}
    header = json.dumps({"__metadata__": {"hkd": info}, "learnt": tensor}).encode()
    (out / "student.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + learnt)
    scores = dict.fromkeys(["top1", "balanced_accuracy", "macro_f1", "worst_class_recall"], 1)
    student = Score(**scores, worst_class="a", parameters=1)
    return Result(split="val", metric="top1", majority_top1=0.5, student=student)


def main(role, *arguments):
    if role == "child":
        from hkd_worker import child

        sys.modules["hkd_core.job"] = sys.modules[__name__]
        return child.main(int(arguments[0]), float(arguments[1]), imports=[])
    if "--no-worker" not in arguments:
        from hkd_worker import local, process, worker

        process.COMMAND, local.COMMAND = CHILD, [*COMMAND, "local"]
        worker.TIDY_SECONDS = 0.5
    return runpy.run_module("hkd_worker.main" if role == "local" else "hkd", run_name="__main__")


if __name__ == "__main__":
    main(*sys.argv[1:])
