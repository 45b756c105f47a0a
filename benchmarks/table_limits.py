"""How quickly `inspect` answers a table that is past a limit, within 2 GiB of memory."""

import resource
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import openpyxl
import pyarrow
import pyarrow.parquet

_MEMORY = 2 * 2**30


def write_tables(folder: Path) -> None:
    """Writes one file for each limit and format."""
    (folder / "rows.csv").write_text("path,label\n" + "a.png,x\n" * 6_000_000)
    (folder / "cells.csv").write_text("path,label" + ",c" * 20_000 + "\n" + "a.png,x\n" * 20_000)
    with open(folder / "bytes.csv", "wb") as file:
        file.truncate(2**30)
    (folder / "keys.jsonl").write_text("".join(f'{{"k{row}": 1}}\n' for row in range(100_000)))
    for name, cell, rows in (("rows", "a.png", 20_000_000), ("bytes", "x" * 100_000, 100_000)):
        column = pyarrow.DictionaryArray.from_arrays(pyarrow.repeat(0, rows), [cell])
        table = pyarrow.table({"path": column, "label": column})
        pyarrow.parquet.write_table(table, folder / f"{name}.parquet", store_schema=False)
    book = openpyxl.Workbook()
    book.active.append(["path", "label"])
    book.active.append(["a.png", "x"])
    book.active["XFD20000"] = " "
    book.save(folder / "far_cell.xlsx")
    for row in range(3, 5_000):
        book.active[f"XFD{row}"] = " "
    book.save(folder / "cells.xlsx")
    with zipfile.ZipFile(folder / "bytes.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", b" " * (300 * 2**20))


def _cap_memory() -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY, _MEMORY))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_tables(Path(folder))
        for path in sorted(Path(folder).iterdir()):
            command = [sys.executable, "-m", "filmfed.flags.launcher", "inspect"]
            start = time.perf_counter()
            ended = subprocess.run(
                [*command, f"--data_path={path}"],
                capture_output=True,
                text=True,
                preexec_fn=_cap_memory,
                check=False,
            )
            message = ended.stderr.replace(f"{folder}/", "").strip()
            print(f"{time.perf_counter() - start:.1f} s, status {ended.returncode}: {message}")


if __name__ == "__main__":
    main()
