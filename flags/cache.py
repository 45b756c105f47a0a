"""`cache`: the private data that the cache holds, and its removal."""

import dataclasses
import shutil
from pathlib import Path

from filmfed.files import cache_root
from filmfed.flags.command import Command
from filmfed.flags.tables import print_table, readable_bytes
from filmfed.settings import Settings, setting

# By their paths in the cache. The rest is downloads of public data, and compiled programs.
_PRIVATE = {
    "features/*": "Features of images",
    "pixels/*": "Decoded images",
    "parquet/*": "Images from Parquet files",
    f"tff/{'[0-9a-f]' * 32}.sqlite": "Unpacked SQLite files",
    "indexes/*": "Labels, users' ids and hashes of examples",
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class CacheConfig(Settings):
    """Cache"""

    clear: bool = setting(
        False, "Delete the private data in the cache. Runs compute it again when they need it."
    )


def _bytes_on_disk(path: Path) -> int:
    return sum(each.lstat().st_blocks * 512 for each in (path, *path.rglob("*")))


def main(config: CacheConfig) -> None:
    """Prints a table of the private data in the cache, and deletes it if asked to."""
    root = cache_root()
    found = {pattern: paths for pattern in _PRIVATE if (paths := sorted(root.glob(pattern)))}
    if not found:
        print(f"The cache, {root}, holds no private data.")
        return
    print(f"The cache, {root}, holds this. It is as sensitive as the data that it came from.\n")
    print_table(
        [
            {
                "Content": _PRIVATE[pattern],
                "Folder": paths[0].parent.name,
                "Entries": f"{len(paths):,}",
                "Size": readable_bytes(sum(map(_bytes_on_disk, paths))),
            }
            for pattern, paths in found.items()
        ]
    )
    if not config.clear:
        print("\n`cache --clear` deletes it.")
        return
    for path in (path for paths in found.values() for path in paths):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
    print("\nAll of it is now deleted. Downloads of public data and compiled programs are kept.")


COMMAND = Command(CacheConfig, main)
