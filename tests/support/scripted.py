"""An HTTP server with scripted answers, for the faults that the real service will not make."""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SCORE = {
    "top1": 0.97,
    "balanced_accuracy": 0.5,
    "macro_f1": 0.49,
    "worst_class": "cat",
    "worst_class_recall": 0.0,
    "parameters": 1000,
}


@dataclass
class Reply:
    body: bytes = b""
    status: int = 200
    kind: str = "application/json"
    missing: int = 0
    """Bytes that it promises and never sends."""
    headers: dict = field(default_factory=dict)


def job(status="running", **fields):
    spec = {"dataset": "ds_1", "teacher": "resnet50", "student": "resnet18"}
    base = {"id": "job_1", "status": status, "spec": spec, "created_at": "2026-01-01T00:00:00Z"}
    return base | fields


def events(*sent, missing=0):
    text = "".join(
        f": ping\n\nid: {seq}\nevent: {kind}\ndata: {json.dumps(data, ensure_ascii=False)}\n\n"
        for seq, kind, data in sent
    )
    return Reply(text.encode(), kind="text/event-stream", missing=missing)


class ScriptedService(ThreadingHTTPServer):
    """`script["GET /path"]` lists the replies in turn; the last is repeated. None hangs up."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script = {}
        self.requests = []
        self.bodies = []
        self.lock = threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def headers(self, route, name):
        return [headers[name] for seen, headers in self.requests if seen == route]


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        route = f"{self.command} {self.path.partition('?')[0]}"
        with self.server.lock:
            self.server.requests.append((route, self.headers))
            self.server.bodies.append(body)
        replies = self.server.script.get(route, [Reply(b"<html>", 404)])
        reply = replies.pop(0) if len(replies) > 1 else replies[0]
        if reply is None:
            return
        if isinstance(reply, dict):
            reply = Reply(json.dumps(reply).encode())
        self.send_response(reply.status)
        self.send_header("Content-Type", reply.kind)
        self.send_header("Content-Length", len(reply.body) + reply.missing)
        for name, value in reply.headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply.body)

    do_GET = do_POST = do_DELETE = answer

    def log_message(self, *_):
        pass
