"""Gives pytest a plugin for what its options can't do. Python runs this as `sitecustomize` when it starts."""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from types import ModuleType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

HERE = os.path.dirname(__file__)


def pytest_configure(config: Any) -> None:
    # A script's own `-x` comes after the options in the variable, and would win.
    config.option.maxfail = 0
    # A script may call pytest several times.
    if os.path.dirname(getattr(config.option, "xmlpath", None) or "") == HERE:
        config.option.xmlpath = os.path.join(HERE, f"report-{os.getpid()}.xml")
    # What the tests start themselves is no part of the report.
    added = os.environ.pop("_AUTOPILOT_PYTEST_OPTIONS", "")
    options = os.environ.get("PYTEST_ADDOPTS", "").replace(added, "", 1).strip()
    paths = [
        it for it in os.environ.get("PYTHONPATH", "").split(os.pathsep) if os.path.dirname(it) != os.path.dirname(HERE)
    ]
    for name, value in (("PYTEST_ADDOPTS", options), ("PYTHONPATH", os.pathsep.join(paths))):
        os.environ[name] = value
        if not value:
            del os.environ[name]


class AddPluginOnImport:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == "_pytest.config" else None
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_add(module: Any) -> None:
                load(module)
                plugin = sys.modules["autopilot_settings"] = ModuleType("autopilot_settings")
                vars(plugin).update(pytest_configure=pytest_configure, __doc__="PYTEST_DONT_REWRITE")
                module.default_plugins = (*module.default_plugins, plugin.__name__)

            spec.loader.exec_module = load_and_add  # type: ignore[method-assign]
        return spec


sys.path.remove(HERE)
sys.meta_path.insert(0, AddPluginOnImport())
# The one that this has taken the place of.
shadowed = PathFinder.find_spec(__name__)
if shadowed and shadowed.loader:
    shadowed.loader.exec_module(module_from_spec(shadowed))
