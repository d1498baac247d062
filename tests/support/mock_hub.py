"""A stand-in for the Hugging Face hub on loopback, with a second server that stores large files."""

import hashlib
import threading
from collections import namedtuple
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

Request = namedtuple("Request", "server method path headers")


def is_large(name):
    return name.endswith((".safetensors", ".bin"))


def etag_of(name, body):
    if is_large(name):
        return hashlib.sha256(body).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(body) + body).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server.hub
        request = Request(self.server.role, self.command, self.path, self.headers)
        hub.requests.append(request)
        code, headers, body = hub.tamper(request, *hub.answer(request))
        self.send_response(code)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)
        if hub.stalls(request):
            hub.stopping.wait()

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


class MockHub:
    """Serves the repository `acme/tiny`, which `tiny` redirects to."""

    def __init__(self):
        self.commits, self.main, self.requests = {}, None, []
        self.tamper = lambda request, code, headers, body: (code, headers, body)
        self.stalls = lambda request: False  # After its answer, with the connection open.
        self.stopping = threading.Event()
        self.servers = []
        self.url, self.store_url = self.start("hub"), self.start("store")

    def start(self, role):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.hub, server.role = self, role
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        self.servers.append(server)
        return f"http://127.0.0.1:{server.server_port}"

    def stop(self):
        self.stopping.set()
        while self.servers:
            server = self.servers.pop()
            server.shutdown()
            server.server_close()

    def publish(self, files):
        self.main = hashlib.sha1(b"%d" % len(self.commits)).hexdigest()
        self.commits[self.main] = files

    def answer(self, request):
        if request.path.startswith("/tiny/"):
            return 307, {"Location": "/acme" + request.path}, b""
        if not request.path.startswith("/acme/tiny/resolve/"):
            return 401, {"X-Error-Code": "RepoNotFound"}, b"Invalid username or password."
        revision, name = request.path.split("/", 5)[-2:]
        commit = self.main if revision == "main" else revision
        body, headers = self.commits[commit].get(name), {"X-Repo-Commit": commit}
        if body is None:
            return 404, {**headers, "X-Error-Code": "EntryNotFound"}, b"Entry not found"
        etag = f'"{etag_of(name, body)}"'
        if is_large(name) and request.server == "hub":
            location = f"{self.store_url}/acme/tiny/resolve/{commit}/{name}"
            linked = {"Location": location, "X-Linked-Etag": etag, "X-Linked-Size": len(body)}
            return 302, {**headers, **linked}, b"Found. Redirecting."
        headers = {**headers, "ETag": "W/" + etag} if request.server == "hub" else {}
        if "Range" not in request.headers:
            return 200, headers, body
        first, last = request.headers["Range"].removeprefix("bytes=").split("-")
        part = body[int(first) : int(last or len(body)) + 1]
        headers["Content-Range"] = f"bytes {first}-{int(first) + len(part) - 1}/{len(body)}"
        return 206, headers, part
