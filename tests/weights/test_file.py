import json
import subprocess
import sys

import pytest
import safetensors.torch
import torch

from hkd.errors import HkdError
from hkd.resources import WeightsInfo
from hkd_core.weights.file import load_weights, read_info, save_weights

INFO = WeightsInfo(architecture="test_vit", classes=["crème", "b"], image_size=(32, 48))


def test_round_trip_of_shared_and_channels_last_tensors(tmp_path):
    kernel = torch.rand(4, 3, 2, 2).to(memory_format=torch.channels_last)
    state = {"a": kernel, "b": kernel, "count": torch.tensor(7)}
    save_weights(tmp_path / "w", state, INFO)
    loaded, info = load_weights(tmp_path / "w")
    torch.testing.assert_close(loaded, state, rtol=0, atol=0)
    assert info == INFO


def test_info_is_read_without_torch(tmp_path):
    save_weights(tmp_path / "w", {"a": torch.ones(1, dtype=torch.bfloat16)}, INFO)
    script = (
        "import sys; from hkd_core.weights.file import read_info;"
        "print(read_info(sys.argv[1]).architecture, 'torch' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path / "w"], text=True)
    assert output.split() == ["test_vit", "False"]


@pytest.mark.parametrize(
    ("metadata", "cause"),
    [
        (None, "did not write it"),
        ({"hkd": "["}, "damaged"),
        ({"hkd": "[]"}, "damaged"),
        ({"hkd": json.dumps({"version": 1})}, "damaged"),
        ({"hkd": json.dumps({"version": 2})}, "Upgrade hkd"),
    ],
)
def test_foreign_and_newer_files(tmp_path, metadata, cause):
    safetensors.torch.save_file({"a": torch.ones(1)}, tmp_path / "w", metadata)
    with pytest.raises(HkdError, match=cause):
        read_info(tmp_path / "w")
