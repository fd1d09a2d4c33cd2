"""The weights that timm publishes: from the service's store, or else downloaded."""

import errno
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any

import httpx
from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache
from huggingface_hub.errors import HfHubHTTPError
from timm.models import PretrainedCfg
from timm.models._hub import check_cached_file

from hkd.errors import InvalidInput, listing
from hkd_core.hub import bound_hub_timeout
from hkd_core.weights.architecture import State, build, differing_keys, published_config, tagged
from hkd_core.weights.file import load_weights

_USUAL_FILES = ("model.safetensors", "open_clip_model.safetensors", "pytorch_model.bin")
_LOCAL_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES)


Stored = Callable[[str], Path | None]
"""Finds the file of `architecture.tag` among those that `hkd weights` has stored."""


def published_weights(name: str, stored: Stored | None = None, **options: Any) -> State:
    """With their own head and at their own size, because only then does timm load strictly."""
    if not published_config(name).has_weights:
        raise InvalidInput(
            "weights_unavailable",
            f"timm publishes no weights for {name}. Choose another model, upload weights with "
            "POST /models, or set student.pretrained to false to train a student from scratch.",
        )
    name = tagged(name)
    if stored and (file := stored(name)):
        return fitted(name, load_weights(file)[0], **options)
    try:
        return download(name, **options)
    except InvalidInput as error:
        raise InvalidInput(
            error.code,
            f"{error.message} An operator can store them for all workers with `hkd weights pull "
            f"{name}` or, with no internet, `hkd weights import`. Otherwise choose other weights, "
            "or upload them with POST /models.",
        ) from error.__cause__


def fitted(name: str, state: State, **options: Any) -> State:
    """By way of a model, like a download, so that a job draws the same random numbers with both."""
    model = build(name, None, None, **options)
    if wrong := sorted(differing_keys(state, model.state_dict())):
        raise InvalidInput(
            "weights_mismatch",
            f"The weights do not fit {name} as this version of timm builds it: they differ in "
            f"{listing(wrong, 3)}. Run `hkd weights pull` again with the workers' version of hkd.",
        )
    model.load_state_dict(state)
    return model.state_dict()


def download(name: str, **options: Any) -> State:
    try:
        _check_source(published_config(name), bound_hub_timeout())
        return build(name, None, None, pretrained=True, **options).state_dict()
    # The hub client, its transport and two file formats each have their own errors.
    except Exception as error:
        raise InvalidInput(
            "weights_unavailable",
            f"The weights of {name} could not be downloaded: {_cause(error)}.",
        ) from error


def _check_source(config: PretrainedCfg, hub_timeout: int) -> None:
    """Asks once for weights that are not cached: a download would keep trying for minutes."""
    if not config.hf_hub_id:
        if isinstance(config.url, str) and not check_cached_file(config.url, check_hash=False):
            httpx.head(config.url, timeout=10)
        return
    files = list(_USUAL_FILES)
    if config.hf_hub_filename:
        own = PurePosixPath(config.hf_hub_filename)
        files = [str(own), str(own.with_suffix(".safetensors")), *files]
    if any(isinstance(try_to_load_from_cache(config.hf_hub_id, file), str) for file in files):
        return
    try:
        get_hf_file_metadata(hf_hub_url(config.hf_hub_id, files[0]), timeout=hub_timeout)
    except HfHubHTTPError:
        return  # It answered, and timm knows which other files to try.


def _cause(error: BaseException) -> str:
    """In our words: the libraries' own hold the server's paths and addresses."""
    if isinstance(error, OSError) and error.errno in _LOCAL_FAULTS:
        return f"the cache cannot be written ({error.strerror}). Check the folder in HF_HOME"
    if isinstance(error, HfHubHTTPError):
        status = error.response.status_code
        advice = "Gated weights need HF_TOKEN" if status in (401, 403) else "Check HF_ENDPOINT"
        return f"the hub answered {status}. {advice}"
    if error.__cause__:
        return _cause(error.__cause__)
    return "the hub cannot be reached, or sent a damaged file. Check the network"
