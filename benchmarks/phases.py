"""Times whole distilling phases through the service, in turn with a baseline's training step.

    python benchmarks/phases.py --baseline "python peer.py"
    python benchmarks/phases.py --baseline "python peer.py" --images 8192 --batch 128    # on a GPU

The baseline is run as `COMMAND step TEACHER STUDENT --batch N --size N`, and prints a JSON line
with `images_per_second`. Weights are random and images made up, so nothing is downloaded.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from baseline import run_baseline
from PIL import Image
from service_setup import (
    CLASSES,
    Service,
    options_of,
    peak_megabytes,
    row,
    table,
    temporary_service,
)

from hkd import Client
from hkd.method_specs import METHODS

PAIRS = [
    ("convnext_tiny", "deit_tiny_patch16_224"),
    ("swin_tiny_patch4_window7_224", "resnet18"),
    ("vit_small_patch16_224", "mobilenetv2_100"),
]
# A new seed gives new views, of which nothing is stored.
RUNS = {
    "pat": ("pat", 0),
    "pat-exact": ({"name": "pat", "prompt_every": 1}, 1),
    "sfkd": ("sfkd", 2),
    "sfkd-stored": ("sfkd", 2),
    "kd": ("kd", 3),
    "kd-stored": ("kd", 3),
    "none": ("none", 3),
}
# Outputs are stored for these too, where the method can read them.
OTHERS = {name: (name, 3) for name in METHODS if name not in RUNS}
# In a process of its own: a child's peak memory starts from its parent's.
SAVE_TEACHER = (
    "import sys, timm, safetensors.torch as files; "
    "files.save_file(timm.create_model(sys.argv[1]).state_dict(), sys.argv[2])"
)


def write_photos(folder: Path, count: int) -> Path:
    """Each class has its own colour, which even a random teacher can learn to tell."""
    random = np.random.default_rng(0)
    for split, images in (("train", count), ("val", max(count // 10, len(CLASSES)))):
        for number in range(images):
            label = number % len(CLASSES)
            pixels = random.integers(128, size=(24, 32, 3), dtype=np.uint8)
            pixels[..., label] += 127
            file = folder / split / CLASSES[label] / f"{number}.jpg"
            file.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).resize((500, 375)).save(file)
    return folder


def gpu_busy() -> float:
    query = ["nvidia-smi", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits"]
    return max(map(float, subprocess.check_output(query).split()))


def watch_memory(done: threading.Event) -> float:
    """The most megabytes that any one of the service's processes has held."""
    peak = 0.0
    while not done.wait(0.2):
        for process in psutil.Process().children(recursive=True):
            with suppress(OSError, IndexError):
                peak = max(peak, peak_megabytes(process.pid))
    return peak


def watch(client: Client, spec: dict) -> dict[str, float]:
    """Runs a job, and times its phases by when a client hears of them."""
    submitted, began, busy, steps = time.perf_counter(), {}, [], 0
    job = client.submit(spec)
    for event in client.events(job.id):
        if event.type == "metric":
            began.setdefault("first step", time.perf_counter())
            steps = event.data["step"]
        elif event.type == "status":
            began.setdefault(event.data["phase"], time.perf_counter())
            if event.data["phase"] == "distilling" and shutil.which("nvidia-smi"):
                busy.append(gpu_busy())
    images = steps * client.wait(job).spec.training.batch_size
    return {
        "speed": images / (began["exporting"] - began["distilling"]),
        "start": began["first step"] - submitted,
        "busy": statistics.mean(busy or [0]),
    }


def compare(service: Service, data: Path, pair: tuple[str, str], args: argparse.Namespace) -> None:
    teacher, student = pair
    weights = service.home / "teacher.safetensors"
    subprocess.run([sys.executable, "-c", SAVE_TEACHER, teacher, weights], check=True)
    with service.worker(), service.client() as client:
        dataset = client.wait(client.upload_dataset(data))
        model = client.wait(client.upload_model(weights, teacher, [f"n{n}" for n in range(1000)]))
    options = [*pair, "--batch", args.batch, "--size", args.size]
    before = run_baseline(args.baseline, "step", *options)
    results = {}
    for name in args.runs:
        method, seed = (RUNS | OTHERS)[name]
        training = {"epochs": args.epochs, "batch_size": args.batch, "image_size": args.size}
        spec = {
            "dataset": dataset.id,
            "teacher": {"name": model.id, "adapt": "linear", "epochs": 2},
            "student": {"name": student, "pretrained": False},
            "method": method,
            "training": training | {"seed": seed},
            # Only the first exports in full, for its peak memory.
            "export": {"formats": []} if results else {},
        }
        with service.worker(), service.client() as client, ThreadPoolExecutor(1) as pool:
            peak = pool.submit(watch_memory, done := threading.Event())
            try:
                results[name] = watch(client, spec)
            finally:
                done.set()
        results[name]["megabytes"] = peak.result()
    after = run_baseline(args.baseline, "step", *options)
    speeds = before["images_per_second"], after["images_per_second"]
    print(f"\n{teacher} → {student}: the baseline's step runs at {speeds} images/s, before and")
    print(f"after, in {before['megabytes']:,.0f} MB")
    table("Run", "Images/s", "× baseline", "Peak memory, × baseline", "First step, s", "GPU busy")
    for name, result in results.items():
        row(
            name,
            f"{result['speed']:.1f}",
            f"{result['speed'] / statistics.mean(speeds):.2f}",
            f"{result['megabytes'] / before['megabytes']:.2f}",
            f"{result['start']:.1f}",
            f"{result['busy']:.0f}%" if result["busy"] else "",
        )


def main() -> None:
    parser = options_of(__doc__)
    parser.add_argument("pair", nargs="*", help="a teacher and a student; by default, three pairs")
    parser.add_argument("--baseline", required=True)
    parser.add_argument("--runs", nargs="+", choices=RUNS | OTHERS, default=list(RUNS))
    parser.add_argument("--images", type=int, default=32, help="in an epoch")
    parser.add_argument("--epochs", type=int, default=12)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--size", type=int, default=224)
    args = parser.parse_args()
    with temporary_service(args) as service, service.api():
        data = write_photos(service.home / "photos", args.images)
        for pair in [args.pair] if args.pair else PAIRS:
            compare(service, data, pair, args)


if __name__ == "__main__":
    main()
