"""Runs in the virtual machine: executes the host's shell commands, and serves a webhook.

Requests and replies are JSON lines on the second serial port.
"""

import json
import subprocess
import threading
import tty
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

WEBHOOK_PORT = 8000
POSTS_PATH = Path("/run/posts.jsonl")
"""The webhook returns HTTP 503 until this file exists."""


class WebhookHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        post = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        post["attachments"] = [attachment["mimetype"] for attachment in post["attachments"]]
        if is_available := POSTS_PATH.exists():
            with POSTS_PATH.open("a") as file:
                file.write(json.dumps(post) + "\n")
        self.send_response(200 if is_available else 503)
        self.end_headers()

    def log_message(self, *_):
        pass


def serve_commands():
    port = Path("/dev/ttyS1")
    with port.open("r") as requests, port.open("w") as replies:
        tty.setraw(requests)
        print(json.dumps([0, "ready"]), file=replies, flush=True)
        for line in requests:
            exit_code, output = subprocess.getstatusoutput(json.loads(line))
            print(json.dumps([exit_code, output]), file=replies, flush=True)


if __name__ == "__main__":
    server = HTTPServer(("127.0.0.1", WEBHOOK_PORT), WebhookHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    serve_commands()
