"""A worker's child with an engine that needs no torch. It learns as its student's name says.

It makes the teacher's outputs unless they are where the real engine keeps them.
"""

import sys
from pathlib import Path

from hkd.resources import Measurement, Progress
from hkd.sweeps import Footprint, Screening
from hkd_worker import child

COMMAND = [sys.executable, "-P", __file__]
SCORES = {"resnet34": 0.9, "resnet18": 0.89, "resnet10t": 0.2}


def screen(specs, classes, weights, budget, *_):
    sizes = [10 * SCORES[spec.student.name] for spec in specs]
    footprints = [Footprint(megabytes=size, gmacs=size, latency_ms=size) for size in sizes]
    return Screening(file="student.onnx", hardware="a script", dropped=[]), footprints


def run_job(spec, dataset, weights, out, host):
    from tests.faults.scripted_hkd import export

    shelf = host.cache / "outputs" / ("d" * 64)
    shelf.mkdir(parents=True, exist_ok=True)
    if not (shelf / "views.logits").exists():
        host.log("The teacher runs.")
        for kind in ("logits", "map"):
            (shelf / f"views.{kind}").write_text(kind)
    values = {"val_top1": SCORES[spec.student.name]}
    host.progress("distilling", Progress(epochs=spec.training.epochs))
    for epoch in range(1, spec.training.epochs + 1):
        at = {"phase": "distilling", "epoch": epoch, "step": 100 * epoch}
        host.measure(Measurement(kind="epoch", **at, values=values))
        # A call has the report stored at once.
        host.load_plan()
    return export(b"learnt", out)


if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parents[2]))
    sys.modules["hkd_core.job"] = sys.modules["hkd_core.screening"] = sys.modules[__name__]
    child.main(int(sys.argv[1]), float(sys.argv[2]), imports=[])
