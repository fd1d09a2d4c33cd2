"""A student's ONNX file on onnxruntime, fed as it was when it was scored. Needs no torch."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hkd.errors import InvalidInput
from hkd.images import decode
from hkd.latency import open_onnx
from hkd.limits import DEFAULT_LIMITS, Limits
from hkd.predictions import THREADS, TOP, Prediction
from hkd.preprocess import Preprocess


class Predictor:
    """Threads may share one."""

    def __init__(self, file: str | Path, threads: int = THREADS) -> None:
        try:
            self.session = open_onnx(Path(file), threads)
            metadata = self.session.get_modelmeta().custom_metadata_map
            self.preprocess = Preprocess.model_validate_json(metadata.get("preprocess", ""))
        except Exception as error:  # onnxruntime's errors share no other base
            raise InvalidInput(
                "unreadable_student",
                f"{Path(file).name}: it is damaged, not an ONNX file that hkd exported, or too "
                "new for this hkd and its onnxruntime. Download it again, or upgrade them.",
            ) from error

    def pixels(self, image: bytes, limits: Limits = DEFAULT_LIMITS) -> NDArray[np.float32]:
        """The model's input for an image file: 1×3×H×W, from 0 to 1."""
        decoded = decode(image, limits, self.preprocess.least_side())
        picture = np.asarray(self.preprocess.apply(decoded))
        return np.ascontiguousarray(picture.transpose(2, 0, 1)[None], np.float32) / np.float32(255)

    def predict(
        self, image: str | Path | bytes, top: int = TOP, limits: Limits = DEFAULT_LIMITS
    ) -> list[Prediction]:
        """The `top` likeliest classes of an image file or its bytes, best first."""
        if not isinstance(image, bytes):
            image = Path(image).read_bytes()
        (logits,) = self.session.run(["logits"], {"images": self.pixels(image, limits)})[0]
        scores = np.exp(logits.astype(np.float64) - logits.max())
        scores /= scores.sum()
        best = np.argsort(-logits, kind="stable")[:top]
        return [Prediction(label=self.preprocess.classes[it], score=scores[it]) for it in best]
