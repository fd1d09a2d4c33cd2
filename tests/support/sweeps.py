"""A worker's part in a sweep, played straight into the store."""

from hkd.resources import ShippedFile
from hkd.sweeps import Dropped, Footprint, Screening
from hkd_store import attempts, screenings
from tests.support.store import RESULT, WEIGHTS, staged

SIZES = {"resnet34": 8, "resnet18": 4, "resnet10t": 2}


def measure(store, lease, file="student.onnx"):
    spec, students, _ = screenings.start(store, lease)
    fitting, dropped = [], []
    for student in students:
        name = student.requests[0].student.name
        figures = dict.fromkeys(Footprint.model_fields, SIZES.get(name, 1))
        if excess := spec.budget.excess(**figures):
            dropped.append(Dropped(student=name, reason=excess, **figures))
        else:
            fitting.append((student, Footprint(**figures)))
    screening = Screening(file=file, hardware="a test", dropped=dropped)
    screenings.publish(store, lease, screening, fitting)


def finish(store, lease, validation, test=0.5, megabytes=None):
    size = megabytes or SIZES.get(attempts.start(store, lease).spec.student.name, 1)
    file = ShippedFile(name="student.onnx", bytes=size * 10**6, latency_ms=99)
    student = RESULT.student.model_copy(update={"top1": test})
    told = {"split": "test", "student": student, "validation": validation, "files": [file]}
    attempts.publish(
        store, lease, staged(store, lease), [], RESULT.model_copy(update=told), WEIGHTS
    )
