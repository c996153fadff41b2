"""Importing a team's code. Each command gets it as it is on disk, and never another folder's modules in its place."""

import importlib
import re
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from demur.core.errors import BadInput
from demur.core.text import digest

_lock = threading.RLock()
_added: dict[Path, float] = {}
"""The folders that demur has put on the import path, and when."""
_in_use: Counter[Path] = Counter()
_files: dict[Path, tuple[ModuleType, float]] = {}


def find_source(module: str, folders: Sequence[Path]) -> Path | None:
    """The file that a path or a module's name leads to. It runs no code."""
    if module.endswith(".py"):
        return next(filter(Path.is_file, ((folder / Path(module).expanduser()).resolve() for folder in folders)), None)
    places, origin = [*sys.path, *map(str, folders)], None
    for part in module.split("."):
        if (spec := PathFinder.find_spec(part, places)) is None:
            return None
        places, origin = list(spec.submodule_search_locations or ()), spec.origin
    return Path(origin) if origin else None


def load(module: str | Path, folders: Sequence[Path], since: float) -> ModuleType:
    """Code that was loaded before the time `since` is loaded again, unless a running command uses it."""
    with _lock:
        for folder, when in list(_added.items()):
            is_rival = folder not in folders and any(_shared_import(folder, each) for each in folders)
            if not _in_use[folder] and (when < since or is_rival):
                _forget(folder)
        for folder in (folder for folder in folders if str(folder) not in sys.path):
            sys.path.append(str(folder))  # Last, so that the user's files hide none of demur's libraries.
            _added[folder] = time.time()
        importlib.invalidate_caches()
        if isinstance(module, str):
            return importlib.import_module(module)
        if module not in _files or _files[module][1] < since:
            _check_not_hidden(module)
            _files[module] = _run_file(module), time.time()
        return _files[module][0]


@contextmanager
def using(name: str, folders: Sequence[Path]) -> Iterator[None]:
    """Python has one module for each name, so two checkouts of one assistant cannot run side by side."""
    with _lock:
        for folder, other in ((folder, other) for folder in folders for other in +_in_use if other not in folders):
            if shared := _shared_import(folder, other):
                raise BadInput(
                    f"{name} cannot run beside the code in {other}, since both have a module {shared}: "
                    "give a command for each, and compare their runs."
                )
        _in_use.update(folders)
    try:
        yield
    finally:
        with _lock:
            _in_use.subtract(folders)


def _check_not_hidden(file: Path) -> None:
    """Run as a script, the file would get its own neighbours. Here an installed module of the same name comes first."""
    folder = file.parent
    names = {each.stem for each in folder.glob("*.py")} | {each.parent.name for each in folder.glob("*/__init__.py")}
    for name in _imported(names - {file.stem}, [file]):
        if (spec := find_spec(name)) and spec.origin and not Path(spec.origin).resolve().is_relative_to(folder):
            raise BadInput(
                f"{file} imports {name}, which would be {spec.origin} and not the one beside it: "
                "rename one, or put the file's folder on PYTHONPATH."
            )


def _run_file(path: Path) -> ModuleType:
    module = ModuleType(f"demur_model_{digest(str(path))[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def _forget(folder: Path) -> None:
    del _added[folder]
    own = {name for name in _modules_in(folder) if _place_of(name) == folder}
    for name in [name for name in sys.modules if name.partition(".")[0] in own]:
        del sys.modules[name]
    for file in [file for file in _files if file.parent == folder]:
        del _files[file]
    if str(folder) in sys.path:  # The last entry is demur's. An earlier one is the program's own.
        del sys.path[len(sys.path) - 1 - sys.path[::-1].index(str(folder))]


def _place_of(name: str) -> Path | None:
    """The folder from which a top-level module was imported."""
    known = getattr(sys.modules.get(name), "__dict__", {})
    found = next(iter(known.get("__path__", ())), None) or known.get("__file__")
    return Path(found).parent if found else None


def _modules_in(folder: Path) -> set[str]:
    return {file.stem for file in folder.glob("*.py")} | {file.parent.name for file in folder.glob("*/*.py")}


def _shared_import(one: Path, other: Path) -> str | None:
    """A module that both folders have, and that a file in either imports."""
    files = (file for folder in (one, other) for file in folder.glob("*.py"))
    return next(_imported(_modules_in(one) & _modules_in(other), files), None)


def _imported(names: set[str], files: Iterable[Path]) -> Iterator[str]:
    imports = re.compile(rf"^\s*(?:from|import(?:.*,)?)\s*({'|'.join(map(re.escape, names))})\b", re.MULTILINE)
    return (name for file in (files if names else ()) for name in imports.findall(file.read_text(errors="replace")))
