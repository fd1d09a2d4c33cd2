"""Downloads the weights that timm publishes."""

import errno
from pathlib import PurePosixPath
from typing import Any

from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache
from huggingface_hub.errors import HfHubHTTPError
from timm.models import PretrainedCfg

from hkd.errors import InvalidInput
from hkd_core.weights.architecture import State, build, published_config

_USUAL_FILES = ("model.safetensors", "open_clip_model.safetensors", "pytorch_model.bin")
_LOCAL_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES)


def published_weights(name: str, **options: Any) -> State:
    """With their own head and at their own size, because only then does timm load strictly."""
    config = published_config(name)
    if not config.has_weights:
        raise InvalidInput(
            "weights_unavailable",
            f"timm publishes no weights for {name}. Choose another model, upload weights with "
            "POST /models, or set student.pretrained to false to train a student from scratch.",
        )
    try:
        _check_hub(config)
        return build(name, None, None, pretrained=True, **options).state_dict()
    except (
        Exception
    ) as error:  # the hub client, its transport and two file formats each have theirs
        tagged = ".".join(filter(None, (config.architecture, config.tag)))
        raise InvalidInput(
            "weights_unavailable",
            f"The weights of {tagged} could not be downloaded: {_cause(error)}. "
            "Otherwise choose other weights, or upload them with POST /models.",
        ) from error


def _check_hub(config: PretrainedCfg) -> None:
    """Asks once for weights that are not cached: the hub client would keep trying for minutes."""
    if not config.hf_hub_id:
        return
    files = list(_USUAL_FILES)
    if config.hf_hub_filename:
        own = PurePosixPath(config.hf_hub_filename)
        files = [str(own), str(own.with_suffix(".safetensors")), *files]
    if any(isinstance(try_to_load_from_cache(config.hf_hub_id, file), str) for file in files):
        return
    try:
        get_hf_file_metadata(hf_hub_url(config.hf_hub_id, files[0]))
    except HfHubHTTPError:
        return  # It answered, and timm knows which other files to try.


def _cause(error: BaseException) -> str:
    """In our words: the libraries' own hold the server's paths and addresses."""
    if isinstance(error, OSError) and error.errno in _LOCAL_FAULTS:
        return f"the worker cannot write its cache ({error.strerror}). Check the folder in HF_HOME"
    if isinstance(error, HfHubHTTPError):
        status = error.response.status_code
        advice = "Gated weights need HF_TOKEN" if status in (401, 403) else "Check HF_ENDPOINT"
        return f"the hub answered {status}. {advice} on the worker"
    if error.__cause__:
        return _cause(error.__cause__)
    return "the hub cannot be reached, or sent a damaged file. Check the worker's network"
