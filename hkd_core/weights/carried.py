"""Published weights as a file, which can be stored, or carried to a machine with no internet.

It is a weights file whose architecture has its tag, and which names no classes.
"""

from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file

from hkd.errors import InvalidInput
from hkd.resources import WeightsInfo
from hkd_core.weights.architecture import State, build
from hkd_core.weights.file import METADATA_KEY, read_info, save_weights
from hkd_core.weights.published import download, fitted


def pull(name: str, out: Path) -> None:
    _save(name, download(name), out)


def name_in(file: Path) -> str | None:
    """None for a safetensors file that hkd did not write, such as the hub's own."""
    try:
        with safe_open(file, framework="numpy") as opened:
            if METADATA_KEY not in (opened.metadata() or {}):
                return None
    except SafetensorError:
        raise InvalidInput(
            "unreadable_weights", "It is not a safetensors file, or is cut short. Copy it again."
        ) from None
    info = read_info(file)
    if info.classes:
        raise InvalidInput(
            "not_published_weights",
            "It holds a model that hkd trained. Send that with `hkd models upload`.",
        )
    return info.architecture


def convert(file: Path, name: str, out: Path) -> None:
    """Check the file against the architecture, and write what `pull` would."""
    own = name_in(file)
    if own not in (None, name):
        raise InvalidInput("weights_mismatch", f"It holds {own}, not {name}. Leave --name out.")
    state = load_file(file)
    if not all(tensor.float().isfinite().all() for tensor in state.values()):
        raise InvalidInput("unreadable_weights", "It holds NaN or infinity. Copy it again.")
    _save(name, fitted(name, state) if own else _as_timm_loads(name, state), out)


def _as_timm_loads(name: str, state: State) -> State:
    """timm renames old keys, and cuts background classes from heads."""
    mismatch = InvalidInput(
        "weights_mismatch",
        f"It does not fit {name}. Give the model.safetensors that timm publishes under that "
        "name, or send weights of your own with `hkd models upload`.",
    )
    # timm would take an empty one for none, and download.
    if not state:
        raise mismatch

    def load() -> State:
        source = {"state_dict": dict(state)}
        return build(name, None, None, pretrained=True, pretrained_cfg_overlay=source).state_dict()

    try:
        first, second = load(), load()
    except Exception as error:  # each family's filter fails in its own way
        raise mismatch from error
    # Some families leave what the file lacks at random.
    if not all(first[key].equal(second[key]) for key in first):
        raise mismatch
    return first


def _save(name: str, state: State, out: Path) -> None:
    save_weights(out, state, WeightsInfo(architecture=name, classes=[]))
