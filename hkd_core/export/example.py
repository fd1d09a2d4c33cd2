"""The model card's example: Python that classifies one image with a student's files."""

from hkd.preprocess import Preprocess
from hkd_core.export.formats import FORMATS
from hkd_core.models.sources import Built

_SCRIPT = """\
{imports}
from PIL import Image, ImageOps

{opening}
image = ImageOps.exif_transpose(image).convert("RGB")
{fit}
images = np.asarray(image, np.float32).transpose(2, 0, 1)[None] / 255
{run}
print(json.load(open("preprocess.json", "rb"))["classes"][int(logits.argmax())])"""

_OPEN = 'image = Image.open("photo.jpg")'
_DRAFT = '(image := Image.open("photo.jpg")).draft(None, ({side}, {side}))  # shrinks a large JPEG'

_CROP = """\
scale = max({resize} / min(image.size), {width} / image.width, {height} / image.height)
x, y = ((round(a * scale) - b) // 2 for a, b in zip(image.size, ({width}, {height})))
image = image.resize([round(a * scale) for a in image.size], Image.BICUBIC).crop(\
(x, y, x + {width}, y + {height}))"""
_FITS = {
    "crop": _CROP,
    "stretch": "image = image.resize(({width}, {height}), Image.BICUBIC)",
    "pad": "image = ImageOps.pad(image, ({width}, {height}), Image.BICUBIC)",
}


def example(file: str, student: Built, preprocess: Preprocess) -> str:
    """It holds no text of the user's, so nothing can break out of its code block."""
    height, width = preprocess.image_size
    fit = _FITS[preprocess.fit].format(height=height, width=width, resize=preprocess.resize)
    imports, run = _runtime(file, student)
    imports = f"import json, numpy as np, {imports}"
    opening = _DRAFT.format(side=preprocess.jpeg_draft) if preprocess.jpeg_draft else _OPEN
    return _SCRIPT.format(imports=imports, opening=opening, fit=fit, run=run)


def _runtime(file: str, student: Built) -> tuple[str, str]:
    """What follows `import`, and the lines that turn `images` into `logits`."""
    if file == FORMATS["onnx"].name:
        session = f'onnxruntime.InferenceSession("{file}")'
        return "onnxruntime", f'(logits,) = {session}.run(None, {{"images": images}})'
    if file == FORMATS["torchscript"].name:
        imports = "from torch.jit._serialization import load  # torch.jit.load, which 2.16 hides"
        return f"torch\n{imports}", f'logits = load("{file}")(torch.from_numpy(images))'
    if file == FORMATS["pt2"].name:
        return "torch", f'logits = torch.export.load("{file}").module()(torch.from_numpy(images))'
    if student.is_timm:
        imports = "from pathlib import Path\nfrom hkd_core.models.create import restore"
        load = f'model, _ = restore(Path("{file}"))'
    else:
        imports = "from safetensors.torch import load_file"
        load = f'model.load_state_dict(load_file("{file}"))  # model: the module that you gave'
    mean, std = ([float(x) for x in student.network.normalisation[it]] for it in ("mean", "std"))
    return f"torch\n{imports}", (
        f"{load}\n"
        f"mean, std = torch.tensor([{mean}, {std}])[..., None, None]\n"
        "logits = model.eval()((torch.from_numpy(images) - mean) / std)"
    )
