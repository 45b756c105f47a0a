import http.server
import threading

import huggingface_hub
import pytest
from huggingface_hub import constants

from filmfed.errors import InputError
from filmfed.models.backbones.weight_files import FILE_NAME, REVISIONS, downloaded

PINNED, NEWEST = "timm/resnet18.a1_in1k", "f" * 40


class Hub(http.server.BaseHTTPRequestHandler):
    """Gives the queued `faults`, and then files whose content is their commit."""

    def do_GET(self):
        if "/resolve/" not in self.path:
            self.send_error(404)
            return
        self.server.requests.append(self.path)
        commit = self.path.split("/")[-2].replace("main", NEWEST)
        status, headers = 200, {"X-Repo-Commit": commit, "ETag": f'"{commit}"'}
        if self.server.faults:
            status, headers = self.server.faults.pop(0)
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(commit)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(commit.encode())

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        server.faults, server.requests = [], []
        url = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr("huggingface_hub.utils._http.time.sleep", lambda seconds: None)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        huggingface_hub.close_session()  # A session keeps the proxies that it began with.
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()
        huggingface_hub.close_session()


def test_the_pinned_commit_is_fetched_though_main_has_moved_and_is_cached(hub):
    huggingface_hub.hf_hub_download(PINNED, FILE_NAME)
    assert downloaded(PINNED).read_text() == REVISIONS[PINNED]


@pytest.mark.parametrize("repository", [PINNED, "any/other"])
def test_a_busy_hub_is_asked_again_and_a_cached_file_needs_no_request(hub, repository):
    hub.faults += [(429, {})]
    path = downloaded(repository)
    assert not hub.faults and path.read_text() == REVISIONS.get(repository, NEWEST)
    hub.requests.clear()
    assert downloaded(repository) == path and not hub.requests


def test_a_cache_of_another_commit_serves_offline(hub, monkeypatch):
    huggingface_hub.hf_hub_download(PINNED, FILE_NAME)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert downloaded(PINNED).read_text() == NEWEST


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ((200, {"Content-Type": "text/html"}), "proxy"),
        ((401, {"X-Error-Code": "GatedRepo"}), "gated repo for.*hf auth login"),
        ((404, {"X-Error-Code": "EntryNotFound"}), "Entry Not Found"),
        ((503, {}), "check your connection"),
    ],
    ids=["proxy", "gated", "no such file", "down"],
)
def test_a_failure_gives_the_file_the_clients_reason_and_the_flag(hub, fault, message):
    hub.faults += [fault] * 10
    with pytest.raises(
        InputError, match=f"(?s)a/b/resolve/main/{FILE_NAME}: .*{message}.*--restore_model_path"
    ):
        downloaded("a/b")
