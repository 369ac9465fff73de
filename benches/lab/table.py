"""Prints figures beside their targets."""

from __future__ import annotations

from collections.abc import Iterable

Row = tuple[str, str, str, bool]
"""A measure, its figure, its target, and whether that is met."""


def print_table(rows: Iterable[Row]) -> int:
    """Gives an exit code, which is 1 if a target is missed."""
    print("| Measure | Figure | Target |\n|---|---|---|")
    missed = 0
    for measure, figure, target, is_met in rows:
        print(f"| {measure} | {figure} | {target}{'' if is_met else ': **missed**'} |", flush=True)
        missed += not is_met
    return min(missed, 1)
