"""Loopback HTTP servers: one with a custom request handler, and a webhook."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        with suppress(ConnectionError):
            self.server.handle_request(self)

    do_POST = do_GET

    def start_response(self, status=200, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()

    def send_body(self, body):
        """Send `body`, or HTTP 404 if it is None."""
        self.start_response(404 if body is None else 200, Content_Length=len(body or b""))
        self.wfile.write(body or b"")

    def log_message(self, *_):
        pass


@contextmanager
def serve_http(handle_request):
    """Yield `HOST:PORT`. `handle_request` is called with each `RequestHandler`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), RequestHandler) as server:
        server.handle_request = handle_request
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class Webhook:
    """Records posted JSON while it `is_available`, and otherwise returns HTTP 503."""

    def __init__(self):
        self.posts, self.is_available, self.rejected_count, self.address = [], True, 0, None

    def __call__(self, request):
        body = request.rfile.read(int(request.headers["Content-Length"]))
        if self.is_available:
            self.posts.append(json.loads(body))
            request.send_body(b"{}")
        else:
            self.rejected_count += 1
            request.start_response(503)

    @property
    def channel(self):
        return [{"url": f"json://user:hunter2@{self.address}/hunter2"}]

    @property
    def titles(self):
        return [post["title"] for post in self.posts]
