"""Unpacking, within a size limit and inside one folder. A full disk stays an OSError."""

import gzip
import lzma
import os
import tarfile
import zlib
from pathlib import Path, PurePosixPath

from filmfed.console import progress_bar
from filmfed.errors import InputError
from filmfed.files import PARTIAL_SUFFIX

MAX_ARCHIVE_BYTES = 16 * 2**30
MAX_MEMBER_BYTES = 256 * 2**20
MAX_MEMBERS = 1_000_000
_CHUNK_BYTES = 2**20
_DAMAGE = (tarfile.TarError, gzip.BadGzipFile, zlib.error, lzma.LZMAError, EOFError)


def unpack_lzma(archive: Path, target: Path) -> None:
    """Decompresses an LZMA `archive` to `target`, which appears only once it is whole."""
    partial = target.with_name(target.name + PARTIAL_SUFFIX)
    try:
        with (
            lzma.open(archive) as packed,
            open(partial, "wb") as file,
            progress_bar(f"Unpacking {archive.name}", None, "B", unit_scale=True) as bar,
        ):
            while chunk := packed.read(_CHUNK_BYTES):
                _check_size(archive, file.tell() + len(chunk))
                bar.update(file.write(chunk))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except _DAMAGE as error:
        raise InputError(f"{archive} is damaged or cut short: {error}.") from None
    finally:
        partial.unlink(missing_ok=True)


def unpack_flat(archive: Path, folder: Path) -> None:
    """Writes the files of a .tar.gz straight into `folder`, without the archive's own folders."""
    folder.mkdir(exist_ok=True)
    size = 0
    try:
        with gzip.open(archive) as packed, tarfile.open(fileobj=packed, mode="r|") as members:
            for count, member in enumerate(members, 1):
                size += member.size
                _check_size(archive, size)
                _check_member(archive, member, count)
                if content := members.extractfile(member):
                    target = folder / PurePosixPath(member.name).name
                    target.unlink(missing_ok=True)  # Never write through a link.
                    target.write_bytes(content.read())
            while chunk := packed.read(_CHUNK_BYTES):  # Gzip's checksum comes last.
                size += len(chunk)
                _check_size(archive, size)
    except _DAMAGE as error:
        raise InputError(f"{archive} is damaged or cut short: {error}.") from None


def _check_size(archive: Path, size: int) -> None:
    if size > MAX_ARCHIVE_BYTES:
        raise InputError(f"{archive} unpacks to more than {MAX_ARCHIVE_BYTES >> 30} GiB.")


def _check_member(archive: Path, member: tarfile.TarInfo, count: int) -> None:
    path = PurePosixPath(member.name)
    if path.is_absolute() or ".." in path.parts:
        raise InputError(f"{archive} holds {member.name}, which lies outside its folder.")
    if not (member.isdir() or (member.isfile() and path.name)):
        raise InputError(f"{archive} holds {member.name}, which is a link or a special file.")
    if member.size > MAX_MEMBER_BYTES:
        raise InputError(f"{archive} holds {member.name}, of over {MAX_MEMBER_BYTES >> 20} MiB.")
    if count > MAX_MEMBERS:
        raise InputError(f"{archive} holds more than {MAX_MEMBERS:,} files.")
