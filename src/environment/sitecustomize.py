"""Has Python import from the tree at work what it would have imported from the user's own directory.

Python runs this as it starts, once the `.pth` files are read. Run as a program, it says whether it finds anything to move.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec


def as_directory(path: str) -> str:
    return os.path.join(os.path.realpath(path), "")


def moved(path: str) -> str:
    tree, real = as_directory(os.environ["_AUTOPILOT_TREE"]), as_directory(path)
    stays = (tree, as_directory(sys.prefix), as_directory(sys.base_prefix))
    for original in map(as_directory, os.environ["_AUTOPILOT_ORIGINAL"].split("\n")):
        is_users = real.startswith(original) and not any(real.startswith(it) for it in stays if it.startswith(original))
        if os.path.isabs(path) and is_users:
            return os.path.normpath(tree + real[len(original) :])
    return path


def move() -> bool:
    # Where a path alone won't do, setuptools installs a module that maps each package to its source.
    finders = [module for name, module in sys.modules.items() if name.startswith("__editable__")]
    mappings = [getattr(finder, "MAPPING", {}) for finder in finders]
    lists = [sys.path, *(paths for finder in finders for paths in getattr(finder, "NAMESPACES", {}).values())]
    before = repr((mappings, lists))
    for mapping in mappings:
        mapping.update({name: moved(source) for name, source in mapping.items()})
    for paths in lists:
        paths[:] = map(moved, paths)
    return repr((mappings, lists)) != before


if __name__ == "__main__":
    print("moved" if move() else "")
else:
    sys.path.remove(os.path.dirname(__file__))
    move()
    # The one that this has taken the place of.
    if (spec := PathFinder.find_spec(__name__)) and spec.loader:
        spec.loader.exec_module(module_from_spec(spec))
