"""A model hub on loopback."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import safetensors.torch
import timm
from huggingface_hub import constants

from tests.support.weights import randomised


class Files(BaseHTTPRequestHandler):
    def do_HEAD(self):
        body = self.server.files.get(self.path, b"")
        self.send_response(200 if body else self.server.refusal)
        self.send_header("X-Repo-Commit", "0" * 40)
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())


def running_hub(tmp_path, monkeypatch):
    server = HTTPServer(("127.0.0.1", 0), Files)
    server.files, server.refusal = {}, 404
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    address = f"http://127.0.0.1:{server.server_port}"
    template = address + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 10**9)  # more than a socket can wait
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    yield server
    stop(server)


def stop(hub):
    hub.shutdown()
    hub.server_close()


def publish(hub, name, without=None):
    model = randomised(timm.create_model(name))
    state = {key: tensor for key, tensor in model.state_dict().items() if key != without}
    path = f"/{model.pretrained_cfg['hf_hub_id']}/resolve/main/model.safetensors"
    hub.files[path] = safetensors.torch.save(state)
    return model
