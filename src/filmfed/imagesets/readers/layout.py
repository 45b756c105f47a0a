"""`--layout`: what the folders above an image mean."""

import dataclasses
import re
from collections.abc import Sequence

from filmfed.errors import InputError
from filmfed.imagesets.labels import split_named
from filmfed.imagesets.readers.annotations import clean

_ROLES = ("split", "client", "class")


@dataclasses.dataclass(frozen=True)
class Layout:
    """Holds a word for each level of folders: a role, "*" for any folder, or a folder's name."""

    levels: tuple[str, ...]

    @classmethod
    def parse(cls, text: str | None) -> "Layout":
        """Returns the layout that a flag such as "client/class/image" states, or an empty one."""
        levels = [level.strip() for level in re.split(r"[/\\]", text or "") if level.strip()]
        if any(levels.count(role) > 1 for role in _ROLES):
            raise InputError(f"--layout={text} may name split, client and class only once each.")
        return cls(tuple(levels[:-1] if levels[-1:] == ["image"] else levels))

    def __str__(self) -> str:
        return "--layout=" + "/".join([*self.levels, "image"])

    def roles_of(self, folders: Sequence[str], where: str) -> dict[str, str] | None:
        """Returns the split, client and class that these folders give, as far as it names them.

        It returns None if a folder lacks the name that the layout asks for. An error begins with
        `where`.
        """
        pairs = list(zip(self.levels, folders, strict=False))
        if any(level not in (*_ROLES, "*", name) for level, name in pairs):
            return None
        if len(folders) != len(self.levels):
            raise InputError(f"{where} is not at the depth that {self} describes.")
        roles = {level: clean(name) for level, name in pairs if level in _ROLES}
        if "split" in roles:
            roles["split"] = split_named(roles["split"], where)
        return roles
