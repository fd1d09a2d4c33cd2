"""Times hkd's training step in turn with a baseline's, and prints their ratio.

    python benchmarks/steps.py --baseline "python peer.py step"

The baseline is run as `COMMAND TEACHER STUDENT --batch N --size N`, and prints a JSON line with
`images_per_second`. Weights and images are random, and no time goes to loading.
"""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
import time

from hkd_core.process import ENVIRONMENT

PAIRS = [
    ("convnext_tiny", "deit_tiny_patch16_224"),
    ("swin_tiny_patch4_window7_224", "resnet18"),
    ("vit_small_patch16_224", "mobilenetv2_100"),
]
CLASSES = [str(number) for number in range(100)]


def time_step(method: str, teacher: str, student: str, batch_size: int, size: int) -> float:
    import torch

    from hkd.spec import METHODS
    from hkd_core.classification import Classification
    from hkd_core.data.batches import Batch
    from hkd_core.device import Device
    from hkd_core.methods import create_method
    from hkd_core.methods.base import Pair
    from hkd_core.models.sources import build_student
    from hkd_core.training.lesson import Lesson

    networks = [build_student(n, CLASSES, (size, size), False).network for n in (teacher, student)]
    pair, device = Pair(*networks, len(CLASSES)), Device.best()
    task = Classification(CLASSES, "top1", 0.1)
    lesson = Lesson(pair.student, task, create_method(METHODS[method](), pair), device)
    lesson.prepare()
    optimizer = lesson.optimizer(1e-4, 0.05)
    targets = torch.eye(len(CLASSES))[torch.randint(len(CLASSES), (batch_size,))]
    batch = Batch([torch.randint(256, (batch_size, size, size, 3)).byte()], targets)
    seconds = []
    for _ in range(40 if device.is_gpu else 10):
        started = time.perf_counter()
        lesson.step(batch, optimizer, 1)["ce"].item()
        seconds.append(time.perf_counter() - started)
    return round(batch_size / statistics.median(seconds[3:]), 1)


def speed(command: list[str], environment: dict[str, str]) -> float:
    output = subprocess.check_output(command, env=os.environ | environment)
    return json.loads(output.splitlines()[-1])["images_per_second"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pair", nargs="*", help="a teacher and a student; by default, three pairs")
    parser.add_argument("--baseline", help="without it, hkd alone is timed, in this process")
    parser.add_argument("--method", default="pat")
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--size", type=int, default=224)
    args = parser.parse_args()
    for pair in [args.pair] if args.pair else PAIRS:
        if args.baseline:
            options = [*pair, "--batch", str(args.batch), "--size", str(args.size)]
            baseline = speed([*shlex.split(args.baseline), *options], {})
            # In a process of its own, started as a worker starts its child.
            ours = speed([sys.executable, __file__, "--method", args.method, *options], ENVIRONMENT)
            row = {"baseline": baseline, "hkd": ours, "ratio": round(ours / baseline, 2)}
        else:
            row = {"images_per_second": time_step(args.method, *pair, args.batch, args.size)}
        print(json.dumps({"pair": pair, "method": args.method} | row), flush=True)


if __name__ == "__main__":
    main()
