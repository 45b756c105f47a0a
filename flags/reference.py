"""Prints the reference page of all flags, as Markdown."""

from filmfed.flags import flag_files, launcher
from filmfed.flags.command import default_of, flag_usage

_INTRODUCTION = """# Flags

This page lists every flag of every command, and is generated from their help texts. In a terminal,
`COMMAND --help` shows a command's everyday flags, and `COMMAND --helpfull` shows all of them.

- A flag is written as `--name=value`. `--name` turns a switch on, and `--noname` turns it off.
- `--preset=A,B` applies [presets](#presets), which are files of flags that come with filmfed.
- `--flagfile=FILE` reads a file of your own, with one flag on each line. `#` starts a comment.
- If a flag is set twice, the later value wins, so a flag after a preset overrides the preset.
- A warning names any flag that has no effect under your other settings.
- The environment variable `FILMFED_CACHE` moves the cache from `~/.cache/filmfed`.
"""


def page() -> str:
    """Returns the page, on which a flag stands once for all the commands where it is the same."""
    users: dict[str, dict[str, list[str]]] = {}
    for name in launcher.COMMANDS:
        for title, fields in launcher.command(name).groups().items():
            for field in fields:
                default = "" if default_of(field) is None else f"`{default_of(field)}`"
                cells = f"`{flag_usage(field)}`", default, field.metadata["description"]
                row = " | ".join(cell.replace("|", r"\|") for cell in cells)
                users.setdefault(title, {}).setdefault(row, []).append(name)
    lines = [_INTRODUCTION]
    for title, rows in users.items():
        lines += [f"## {title}\n", "| Flag | Default | Meaning | Commands |", "| --- " * 4 + "|"]
        lines += [f"| {row} | {', '.join(rows[row])} |" for row in sorted(rows)] + [""]
    lines += ["## Presets\n", "| Preset | Purpose |", "| --- | --- |"]
    for preset in flag_files.preset_names():
        text = (flag_files.PRESETS / f"{preset}.flags").read_text("utf-8")
        lines.append(f"| `{preset}` | {text.splitlines()[0].removeprefix('# ')} |")
    return "\n".join(lines)


if __name__ == "__main__":
    print(page())
