"""Prints the directories that this interpreter imports from, but for its own, with a NUL after each."""

from __future__ import annotations

import os
import sys


def directories() -> list[str]:
    # Where a path alone won't do, setuptools installs a module that maps each package to its source.
    finders = [module for name, module in sys.modules.items() if name.startswith("__editable__")]
    mapped = [os.path.dirname(source) for finder in finders for source in getattr(finder, "MAPPING", {}).values()]
    own = os.path.join(os.path.realpath(sys.prefix), "")
    return [path for path in map(os.path.realpath, sys.path + mapped) if not path.startswith(own)]


sys.stdout.buffer.write(b"".join(os.fsencode(path) + b"\0" for path in directories()))
