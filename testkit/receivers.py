"""Webhook receivers on loopback: a stand-in, and the real Alertmanager."""

import json
import shutil
import subprocess
import threading
import urllib.request
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from testkit.workers import wait_for


class StandIn(ThreadingHTTPServer):
    """Answers with `status(body)`. `taken` has the bodies that it accepted, `requests` every head."""

    def __init__(self, status=lambda _: 200):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.status = f"http://127.0.0.1:{self.server_port}", status
        self.taken, self.requests = [], []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.path, self.headers["Authorization"]))
        if (status := self.server.status(body)) == 200:
            self.server.taken.append(body)
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def alertmanager(folder, port, notify, route=None):
    """Alone, with no cluster. Gives a function that lists the alerts that it shows."""
    program = shutil.which("prometheus-alertmanager") or shutil.which("alertmanager")
    assert program, "this test needs prometheus-alertmanager or alertmanager on PATH"
    route = route or {"group_by": ["..."], "group_wait": "0s", "group_interval": "1s"}
    config = {
        "route": route | {"receiver": "all"},
        "receivers": [{"name": "all", "webhook_configs": [{"url": notify}]}],
    }
    (folder / "config.yml").write_text(json.dumps(config))

    def shown():
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/api/v2/alerts") as answer:
            return json.load(answer)

    def answers():
        assert server.poll() is None
        try:
            return shown() is not None
        except OSError:
            return False

    flags = [
        "--config.file=config.yml",
        "--storage.path=data",
        "--cluster.listen-address=",
        "--log.level=warn",
    ]
    with subprocess.Popen([program, *flags, f"--web.listen-address=127.0.0.1:{port}"], cwd=folder) as server:
        try:
            wait_for(answers, "Alertmanager")
            yield shown
        finally:
            server.kill()
