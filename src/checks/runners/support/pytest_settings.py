"""Gives pytest a plugin for what its options can't do. `python_start.py` calls `patch`."""

from __future__ import annotations

import os
import sys
from types import ModuleType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator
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


def patch(config_module: Any, hold_back: Callable[[int], bool]) -> None:
    def pytest_cmdline_main(config: Any) -> Generator[None, Any, None]:
        # A test may call pytest itself, and look at how that ends.
        is_outermost = "_AUTOPILOT_PYTEST_OPTIONS" in os.environ
        outcome = yield
        exit_code = outcome.get_result() if is_outermost and not outcome.excinfo else 0
        if exit_code and hold_back(int(exit_code)):
            outcome.force_result(0)

    # This is what `pytest.hookimpl(hookwrapper=True)` does, which can't be imported yet.
    vars(pytest_cmdline_main)["pytest_impl"] = {"hookwrapper": True}
    plugin = sys.modules["autopilot_settings"] = ModuleType("autopilot_settings")
    vars(plugin).update(
        pytest_configure=pytest_configure, pytest_cmdline_main=pytest_cmdline_main, __doc__="PYTEST_DONT_REWRITE"
    )
    config_module.default_plugins = (*config_module.default_plugins, plugin.__name__)
