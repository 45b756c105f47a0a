"""Fingerprints of a user's own objects, so that a changed part never gets an old result.

A fingerprint covers an object's state, and the code of its classes and functions with whatever
they refer to. Installed libraries count by name alone.
"""

import dataclasses
import functools
import logging
import os
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping, Set
from typing import Any

import numpy as np

from filmfed.files import digest

_LIBRARY_FOLDERS = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, slice, os.PathLike, np.dtype)
_CLASS_BOOKKEEPING = ("_abc_impl",)


def fingerprint(part: object) -> str:
    """Returns a digest of a part. An object or function may give its own, as `fingerprint`."""
    return digest(*_Walk().describe(part))


def own_modules(part: object) -> list[types.ModuleType]:
    """Returns the user's modules that the part's code lies in, which other machines may lack."""
    walk = _Walk()
    list(walk.describe(part))
    return [
        sys.modules[name] for name in sorted(walk.modules - {"__main__"}) if name in sys.modules
    ]


@dataclasses.dataclass
class _Walk:
    seen: dict[int, tuple[int, object]] = dataclasses.field(default_factory=dict)
    modules: set[str] = dataclasses.field(default_factory=set)

    def describe(self, value: Any) -> Iterator[object]:
        """Yields things whose `repr`, or whose bytes, are the same in every process."""
        if isinstance(value, (*_PLAIN, np.ndarray, np.generic)):
            yield value
        elif isinstance(value, types.ModuleType):
            yield value.__name__
        elif isinstance(value, list | tuple):
            yield len(value)
            for item in value:
                yield from self.describe(item)
        elif isinstance(value, Set):
            yield sorted(map(fingerprint, value))
        elif id(value) in self.seen:
            yield self.seen[id(value)][0]
        else:
            self.seen[id(value)] = len(self.seen), value  # Held, so that its id stays its own.
            yield from self.describe(self._contents(value))

    def _contents(self, value: Any) -> list[Any]:
        if isinstance(value, Mapping):
            return list(value.items())
        if isinstance(value, types.CodeType):
            return [value.co_code, value.co_consts, value.co_names]
        if isinstance(value, type):
            return self._of_class(value)
        if isinstance(own := getattr(value, "fingerprint", None), str):
            return [own]
        if isinstance(value, types.FunctionType):
            return self._of_function(value)
        if isinstance(value, functools.partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, types.MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, property):
            return [value.fget]
        return [type(value), *_state_of(value)]

    def _of_function(self, function: types.FunctionType) -> list[Any]:
        closure = [cell.cell_contents for cell in function.__closure__ or ()]
        if not self._is_own(function.__module__):
            return [function.__qualname__, closure]
        names = _names_in(function.__code__)
        used = [function.__globals__[name] for name in names if name in function.__globals__]
        modules = [x for x in used if isinstance(x, types.ModuleType) and self._is_own(x.__name__)]
        used += [vars(module)[name] for module in modules for name in names if name in vars(module)]
        return [function.__code__, function.__defaults__, function.__kwdefaults__, closure, used]

    def _of_class(self, kind: type) -> list[Any]:
        if not self._is_own(kind.__module__):
            return [kind.__qualname__]
        members = {
            name: member
            for name, member in sorted(vars(kind).items())
            if name in ("__call__", "__init__") or not name.startswith(("__", *_CLASS_BOOKKEEPING))
        }
        return [kind.__qualname__, kind.__bases__, members]

    def _is_own(self, module: str | None) -> bool:
        package = (module or "builtins").partition(".")[0]
        if package == "filmfed" or package in sys.stdlib_module_names - {"__main__"}:
            return False
        path = getattr(sys.modules.get(str(module)), "__file__", None) or ""
        if module != "__main__" and (path.startswith(_LIBRARY_FOLDERS) or "-packages" in path):
            return False
        self.modules.add(str(module))
        return True


def _names_in(code: types.CodeType) -> list[str]:
    inner = (const for const in code.co_consts if isinstance(const, types.CodeType))
    return sorted({*code.co_names, *(name for each in inner for name in _names_in(each))})


def _state_of(value: Any) -> list[Any]:
    if hasattr(value, "__wrapped__"):  # Such as a static method, or a tf.function.
        return [value.__wrapped__]
    if hasattr(value, "SerializeToString"):
        return [value.SerializeToString(deterministic=True)]
    if hasattr(value, "to_building_block"):  # A TFF computation.
        return [value.to_building_block().proto]
    if isinstance(value, np.random.Generator):
        return [value.bit_generator.state]
    if hasattr(value, "__array__"):
        return [np.asarray(value).tolist()]
    if isinstance(value, logging.Logger):
        return [value.name]
    slots = [name for kind in type(value).__mro__ for name in getattr(kind, "__slots__", ())]
    slotted = {name: getattr(value, name, None) for name in slots if not name.startswith("__")}
    return sorted((slotted | dict(getattr(value, "__dict__", {}))).items())
