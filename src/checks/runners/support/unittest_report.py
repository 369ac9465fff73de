"""Has Python's unittest write a report, which it has no option for. `python_start.py` calls `patch`."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

HERE = os.path.dirname(__file__)


def flattened(suite: Any) -> Iterator[Any]:
    if hasattr(suite, "__iter__"):
        for inner in suite:
            yield from flattened(inner)
    else:
        yield suite


def write_report(started: list[str], result: Any) -> None:
    import json

    outcomes = dict.fromkeys(started, ("passed", ""))
    unexpected = [(test, "unexpected success") for test in result.unexpectedSuccesses]
    lists = [
        ("skipped", result.skipped + result.expectedFailures),
        ("failed", result.failures + result.errors + unexpected),
    ]
    for outcome, entries in lists:
        for test, message in entries:
            # A subtest belongs to its test. These two kinds stand for a module or a class that could not be set up.
            owner = getattr(test, "test_case", test)
            is_broken = outcome == "failed" and type(owner).__name__ in ("_FailedTest", "_ErrorHolder")
            if outcome == "failed" or owner is test:
                outcomes[owner.id()] = ("broken" if is_broken else outcome, message)
    with open(os.path.join(HERE, f"report-{os.getpid()}.jsonl"), "a", encoding="utf-8") as report:
        for name, (outcome, message) in outcomes.items():
            title = "::".join(name.rsplit(".", 1))
            print(json.dumps({"titles": [title], "outcome": outcome, "message": message}), file=report)


def patch(runner_module: Any, hold_back: Callable[[int], bool]) -> None:
    runner_class = runner_module.TextTestRunner
    original = runner_class.run

    def run(self: Any, suite: Any) -> Any:
        # What the tests run themselves is no part of the report.
        runner_class.run = original
        if "PYTEST_CURRENT_TEST" in os.environ:
            return original(self, suite)
        os.environ["PYTHONPATH"] = os.pathsep.join(
            it for it in os.environ.get("PYTHONPATH", "").split(os.pathsep) if it != HERE
        )
        with open(os.path.join(HERE, "selected"), encoding="utf-8") as file:
            selected = file.read().splitlines()
        if selected:
            suite = sys.modules["unittest"].TestSuite(test for test in flattened(suite) if test.id() in selected)

        started: list[str] = []
        make_result = self._makeResult

        def make_noting_result() -> Any:
            result = make_result()
            start = result.startTest
            result.startTest = lambda test: (started.append(test.id()), start(test))  # type: ignore[func-returns-value]
            return result

        self._makeResult, self.failfast = make_noting_result, False
        result = original(self, suite)
        write_report(started, result)
        if not result.wasSuccessful() and hold_back(1):
            result.wasSuccessful = lambda: True
        runner_class.run = run
        return result

    runner_class.run = run
