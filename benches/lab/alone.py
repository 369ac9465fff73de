"""What autopilot itself costs: its hooks, its memory, a long journal and a large repository."""

from __future__ import annotations

import json
import shutil
import sys
import time
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from statistics import median, quantiles

from .model import Json
from .site import PHASES, Site, site

WORKFLOW = """
policy = { read_only = ["archive/**"], deny_commands = ["git push *"] }
[[phase]]
name = "work"
prompt = "Go."
"""


@dataclass
class LongRuns:
    hook_median_ms: float
    hook_p99_ms: float
    resident_mib: list[tuple[float, float]]
    """After a tenth of the calls, and after all."""
    command_ms: dict[str, tuple[float, float]]
    """On a run of a tenth of the calls, and on one of all."""


def make_calls(binary: Path, place: Site, calls: int) -> Json:
    """Gives what `agent.py` has measured."""
    (place.project / "autopilot.toml").write_text(WORKFLOW)
    place.commit()
    agent, output = place.root / "agent", place.root / "output"
    agent.write_text(
        f'#!/bin/sh\nexec {sys.executable} -I {Path(__file__).with_name("agent.py")} {calls} {output} "$@"'
    )
    agent.chmod(0o755)
    place.env["AUTOPILOT_CLAUDE"] = str(agent)
    place.seconds([binary, "run", "--run-id", "r1"])
    found: Json = json.loads(output.read_text())
    return found


def long_runs(binary: Path, calls: int) -> LongRuns:
    with site() as short, site() as long:
        make_calls(binary, short, calls // 10)
        found = make_calls(binary, long, calls)
        commands = {}
        for name in ("status", "resume"):
            # By turns, so that a change in the machine's speed falls on both.
            pairs = [(short.seconds([binary, name]), long.seconds([binary, name])) for _ in range(9)]
            few, many = (median(times) * 1000 for times in zip(*pairs, strict=True))
            commands[name] = few, many
        waits = [wait * 1000 for wait in found["waits"]]
        return LongRuns(median(waits), quantiles(waits, n=100)[98], found["resident_mib"], commands)


def write_files(place: Site, files: int) -> None:
    for number in range(files):
        path = place.project / f"src/{number // 1000}/{number // 20}/file{number}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{number}\n")


def gaps(binary: Path, files: int) -> tuple[float, float, float]:
    """Milliseconds of `git status`, and from a turn's end to the next one's start without and with a `run` check."""
    with site() as place:
        write_files(place, files)
        place.commit()
        # Git looks twice at a file that is as young as its index.
        time.sleep(2)
        place.seconds(["git", "status"])
        statuses: list[float] = []
        found: dict[str, list[float]] = {"": [], "check = [{ run = 'true' }]": []}
        for number, check in enumerate(list(found) * 3):
            phases = (f"[[phase]]\nname = '{name}'\nprompt = 'PHASE={name} run r1.'\n{check}\n" for name in PHASES)
            (place.root / "workflow.toml").write_text("".join(phases))
            shutil.rmtree(place.project / "out", ignore_errors=True)
            place.seconds([binary, "run", "--run-id", f"r{number}", "--workflow", "../workflow.toml"])
            turns = [it for it in place.journal(f"r{number}") if it["event"] in ("turn.start", "turn.end")]
            at = [datetime.fromisoformat(record["at"]).timestamp() * 1000 for record in turns]
            found[check] += (start - end for end, start in zip(at[1::2], at[2::2], strict=False))
            statuses += (place.seconds(["git", "status"]) * 1000 for _ in range(5))
        plain, checked = map(median, found.values())
        return median(statuses), plain, checked
