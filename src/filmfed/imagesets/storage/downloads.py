"""Downloads that resume. A file gets its final name only when all of it has arrived.

Trouble with the network is an InputError. Trouble with the disk stays an OSError.
"""

import contextlib
import hashlib
import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from filmfed.console import progress_bar
from filmfed.errors import InputError
from filmfed.files import PARTIAL_SUFFIX, digest

MAX_DOWNLOAD_BYTES = 8 * 2**30
_ATTEMPTS = 4
_TIMEOUT_SECONDS = 20
_CHUNK_BYTES = 2**16


def fetch(url: str, target: Path, remedy: str, sha256: str | None = None) -> None:
    """Downloads a file unless it is there, going on from where an earlier attempt stopped.

    Args:
      url: Where it is served.
      target: Where to put it.
      remedy: A sentence for messages, on how to do without the network.
      sha256: Its published hash, if there is one.
    """
    if target.exists():
        return
    partial = _download(url, target, remedy)
    if sha256:
        with discarded_if_damaged(partial), open(partial, "rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != sha256:
                raise InputError(f"{url} does not have its published SHA-256 hash, {sha256}.")
    partial.replace(target)
    for outdated in target.parent.glob(f"{target.name}.*{PARTIAL_SUFFIX}"):
        outdated.unlink()


@contextlib.contextmanager
def discarded_if_damaged(download: Path) -> Iterator[None]:
    """Deletes a download whose content is refused, so that the next run fetches it afresh."""
    try:
        yield
    except InputError as error:
        download.unlink(missing_ok=True)
        raise InputError(f"{error} It was deleted: the same command fetches it again.") from None


def _download(url: str, target: Path, remedy: str) -> Path:
    import requests
    import smart_open
    import urllib3

    options = {"timeout": _TIMEOUT_SECONDS, "buffer_size": _CHUNK_BYTES}
    for _ in range(_ATTEMPTS):
        try:
            with smart_open.open(url, "rb", compression="disable", transport_params=options) as web:
                return _save_the_rest(web, target)
        except urllib3.exceptions.HTTPError:  # The server answered, so a retry may get further.
            continue
        except (requests.RequestException, InputError) as error:
            raise InputError(f"Cannot download {url}: {error}. {remedy}") from None
    raise InputError(
        f"The download of {url} was cut short {_ATTEMPTS} times. "
        f"The same command resumes it. {remedy}"
    )


def _save_the_rest(web: Any, target: Path) -> Path:
    headers, size = web.response.headers, web.content_length
    if headers.get("Content-Type", "").startswith("text/html"):
        raise InputError("the server sent an HTML page in place of the file")
    # Named by its version, so that two versions of a file are never spliced.
    version = digest(size, headers.get("ETag"), headers.get("Last-Modified"))[:8]
    partial = target.with_name(f"{target.name}.{version}{PARTIAL_SUFFIX}")
    with open(partial, "ab") as file:
        try:
            start = web.seek(file.tell())
        except io.UnsupportedOperation:  # This server can only send the whole file.
            start = web.seek(0) if web.seekable() else 0
        file.truncate(start)
        total = size if size >= 0 else None
        with progress_bar(target.name, total, "B", initial=start, unit_scale=True) as bar:
            while chunk := web.read(_CHUNK_BYTES):
                if max(size, web.tell()) > MAX_DOWNLOAD_BYTES:
                    raise InputError(f"it is larger than {MAX_DOWNLOAD_BYTES >> 30} GiB")
                bar.update(file.write(chunk))
        file.flush()
        os.fsync(file.fileno())
    return partial
