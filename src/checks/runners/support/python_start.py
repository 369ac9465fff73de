"""Python runs this as `sitecustomize` when it starts. It has `patch.py` change a test runner, once that is imported.

Importing the runner here would slow down every Python process, and load it before a tool that measures coverage.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

HERE = os.path.dirname(__file__)
EXIT_CODES = os.path.join(os.path.dirname(HERE), "exit-codes")
with open(os.path.join(HERE, "module"), encoding="utf-8") as file:
    RUNNER_MODULE = file.read()


def hold_back(exit_code: int) -> bool:
    """Notes a failure, if the steps after the tests are to run too. It is then not to be passed on."""
    if not os.path.exists(EXIT_CODES):
        return False
    with open(EXIT_CODES, "a", encoding="utf-8") as codes:
        print(exit_code, file=codes)
    return True


def load_file(loader: SourceFileLoader) -> Any:
    module = module_from_spec(ModuleSpec(loader.name, loader))
    module.__file__ = loader.path
    loader.exec_module(module)
    return module


class PatchOnImport:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == RUNNER_MODULE else None
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_patch(module: Any) -> None:
                load(module)
                patcher = load_file(SourceFileLoader("autopilot_patch", os.path.join(HERE, "patch.py")))
                patcher.patch(module, hold_back)

            spec.loader.exec_module = load_and_patch  # type: ignore[method-assign]
        return spec


sys.path.remove(HERE)
sys.meta_path.insert(0, PatchOnImport())
# The one that this has taken the place of.
shadowed = PathFinder.find_spec(__name__)
if shadowed and shadowed.loader:
    shadowed.loader.exec_module(module_from_spec(shadowed))
