"""Writing files so that a crash or a full disk never leaves half of one."""

import contextlib
import fcntl
import hashlib
import json
import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from filmfed.errors import InputError

PARTIAL_SUFFIX = ".partial"


def cache_root() -> Path:
    """Returns the folder of the whole cache, which may not exist yet."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "filmfed"
    return Path(os.environ.get("FILMFED_CACHE") or default).expanduser()


def cache_directory(name: str) -> Path:
    """Returns a folder of the cache that only its owner can read, creating it if need be."""
    folder = cache_root() / name
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def write_atomically(path: Path, content: bytes | str, *, shared: bool = False) -> None:
    """Replaces `path` with `content`, or leaves it as it was.

    Only its owner can read the file, unless it is meant to be `shared`.
    """
    # A file name that is not UTF-8 is escaped as JSON escapes it, and reads back the same.
    content = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL_SUFFIX}")
    descriptor = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666 if shared else 0o600)
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)


def plain(value: Any) -> Any:
    """Converts to what strict JSON holds: infinity becomes "inf", and NaN null."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [plain(item) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value


def to_json(value: Any) -> str:
    """Returns a value as indented, strict JSON that ends with a line break."""
    return json.dumps(plain(value), indent=2, ensure_ascii=False) + "\n"


def read_text(path: Path, max_bytes: int, encoding: str | None = None, remedy: str = "") -> str:
    """Returns a file that someone typed or saved.

    Args:
      path: The file.
      max_bytes: A larger file is refused.
      encoding: That of a file without a byte-order mark. Default: UTF-8. It is never guessed, as a
        guess would garble names, and would let one row of private data respell the others.
      remedy: What else the user can do about a file in another encoding.
    """
    try:
        with open(path, "rb") as file:
            content = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(content) > max_bytes:
        raise InputError(f"{path} is larger than {max_bytes >> 20} MiB.")
    marked = json.detect_encoding(content)
    encoding = encoding if encoding and marked == "utf-8" else marked
    try:
        text = content.decode(encoding)
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InputError(
            f"{path}, line {line} is not text in {encoding}. Save the file in UTF-8{remedy}."
        ) from None
    if "\0" in text:
        raise InputError(f"{path} is not a text file. Save it as text in UTF-8.")
    return text.replace("\ufeff", "").rstrip("\x1a")


def read_json(path: Path) -> Any:
    """Returns the content of a JSON file, or raises an `InputError` that names the file."""
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"Cannot read {path} as JSON: {error}") from None


def digest(*parts: Any) -> str:
    """Returns a short fingerprint of arrays, and of anything else by its `repr`."""
    state = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray) or hasattr(part, "dense_blocks"):
            state.update(f"{part.dtype}{part.shape}".encode())
            for block in [part] if isinstance(part, np.ndarray) else part.dense_blocks():
                state.update(np.ascontiguousarray(block).reshape(-1).view(np.uint8).data)
        else:
            state.update(repr(part).encode())
    return state.hexdigest()[:32]


def digest_files(paths: Iterable[str | Path], *, strict: bool = False) -> str:
    """Returns a fingerprint that changes when a file is renamed, resized or rewritten.

    A `strict` one also sees a rewrite that kept the size and put the old time back, as `cp -p`
    may. It changes with permissions too, so it is only for keys of the cache.
    """
    state = hashlib.sha256()
    for path in paths:
        try:
            status = os.stat(path)
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        state.update(os.fsencode(f"{path}\0{status.st_size}\0{status.st_mtime_ns}\0"))
        if strict:
            state.update(b"%d\0" % status.st_ctime_ns)
    return state.hexdigest()[:32]


@contextlib.contextmanager
def locked(path: Path, *, busy_message: str | None = None) -> Iterator[None]:
    """Holds a lock that dies with the process. Waits for it, unless given a message to raise."""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | (fcntl.LOCK_NB if busy_message else 0))
        except BlockingIOError:
            raise InputError(busy_message) from None
        yield


def as_text_cell(text: str) -> str:
    """Returns a user's text for a CSV cell, such that no spreadsheet takes it for a formula."""
    return f"'{text}" if text.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r")) else text
