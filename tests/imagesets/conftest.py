import contextlib
import http.server
import logging
import socket
import threading
import zlib

import pytest

from filmfed.console import log
from filmfed.imagesets import user_readers
from filmfed.imagesets.readers import tff_sqlite
from filmfed.imagesets.readers.flair import raw as flair_raw
from filmfed.imagesets.storage import downloads


@pytest.fixture(scope="session")
def closed_url():
    """A port of our own on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}/"


@pytest.fixture(autouse=True)
def isolated(tmp_path_factory, monkeypatch, closed_url):
    """An empty cache, and no way to a real download."""
    monkeypatch.setenv("FILMFED_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path_factory.mktemp("tfds")))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for module in (flair_raw, tff_sqlite):
        monkeypatch.setattr(module, "BASE_URL", closed_url)
    monkeypatch.setattr(tff_sqlite, "SHA256", {})
    monkeypatch.setattr(downloads, "_CHUNK_BYTES", 50)  # So that part of a tiny file can be kept.
    monkeypatch.setattr(user_readers, "REGISTERED", {})


@pytest.fixture
def notices(caplog):
    caplog.set_level(logging.INFO, log.name)
    log.addHandler(caplog.handler)
    yield caplog
    log.removeHandler(caplog.handler)


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server, name = self.server, self.path.lstrip("/")
        if name not in server.files:
            self.send_error(404)
            return
        content, start = server.files[name], 0
        tag = f'"{zlib.crc32(content)}"'
        if server.ranges and self.headers["Range"] and self.headers["If-Match"] in (None, tag):
            start = int(self.headers["Range"].removeprefix("bytes=").rstrip("-"))
        server.requests.append((name, start))
        body = content[start:]
        self.send_response(200 if not start else 206 if body else 416)
        if start:
            span = f"{start}-{len(content) - 1}" if body else "*"
            self.send_header("Content-Range", f"bytes {span}/{len(content)}")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", tag)
        if content.startswith(b"<html>"):
            self.send_header("Content-Type", "text/html")
        self.end_headers()
        with contextlib.suppress(ConnectionError):  # A client that resumes hangs up first.
            self.wfile.write(body[: server.cuts.get(name)])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch, isolated):
    """Serves `files`, hanging up after `cuts[name]` bytes of an answer. Records `requests`."""
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as served:
        served.files, served.cuts, served.requests, served.ranges = {}, {}, [], True
        served.url = f"http://127.0.0.1:{served.server_port}/"
        for module in (flair_raw, tff_sqlite):
            monkeypatch.setattr(module, "BASE_URL", served.url)
        thread = threading.Thread(target=served.serve_forever, args=(0.01,))
        thread.start()
        yield served
        served.shutdown()
        thread.join()
