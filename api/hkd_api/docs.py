"""What /docs says beside the routes. A test sends every example in the OpenAPI document."""

from typing import Any

INTRODUCTION = """\
1. Press **Authorize** and paste a key: your project's, or the administrator's, which is
   `HKD_API_KEY` or the file `api-key` in `HKD_HOME`.
2. `POST /datasets` with a zip of class folders, and copy the answer's `id`.
3. `POST /jobs` with one of its examples, and that id in place of `ds_...`.
4. Repeat `GET /jobs/{id}` until its `status` is `succeeded`.
5. Try a photo with `POST /jobs/{id}/predict`, and download `student.onnx` from
   `GET /jobs/{id}/artifacts/{name}`.
"""

_PAIR = {"dataset": "ds_...", "teacher": "convnext_tiny.fb_in1k", "student": "mobilenetv2_100"}

JOB_EXAMPLES: dict[str, dict[str, Any]] = {
    "short": {"summary": "All that a good result needs", "value": _PAIR},
    "offline": {
        "summary": "A quick trial that downloads no weights",
        "value": {
            "dataset": "ds_...",
            "student": {"name": "resnet10t", "pretrained": False},
            "method": "none",
            "training": {"epochs": 3, "image_size": 64},
        },
    },
    "long": {
        "summary": "A method's options, a schedule and a baseline",
        "value": _PAIR
        | {
            "method": {"name": "pat", "queries": 64},
            "training": {"epochs": 20, "batch_size": 32, "image_size": 128, "seed": 0},
            "export": {"formats": ["onnx", "torchscript"]},
            "baseline": True,
        },
    },
}
