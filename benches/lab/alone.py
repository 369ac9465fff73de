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

from .site import PHASES, site

WORKFLOW = """
policy = { read_only = ["archive/**"], deny_commands = ["git push *"] }
[[phase]]
name = "work"
prompt = "Go."
"""


@dataclass
class LongRun:
    hook_median_ms: float
    hook_p99_ms: float
    resident_mib: list[tuple[float, float]]
    """After a tenth of the calls, and after all."""
    status_ms: float
    resume_ms: float


def long_run(binary: Path, calls: int) -> LongRun:
    with site() as place:
        (place.project / "autopilot.toml").write_text(WORKFLOW)
        place.commit()
        agent, output = place.root / "agent", place.root / "output"
        agent.write_text(
            f'#!/bin/sh\nexec {sys.executable} -I {Path(__file__).with_name("agent.py")} {calls} {output} "$@"'
        )
        agent.chmod(0o755)
        place.env["AUTOPILOT_CLAUDE"] = str(agent)
        place.seconds([binary, "run", "--run-id", "r1"])
        found = json.loads(output.read_text())
        status, resume = (median(place.seconds([binary, it]) for _ in range(5)) * 1000 for it in ("status", "resume"))
        waits = [wait * 1000 for wait in found["waits"]]
        return LongRun(median(waits), quantiles(waits, n=100)[98], found["resident_mib"], status, resume)


def gaps(binary: Path, files: int) -> tuple[float, float, float]:
    """Milliseconds of `git status`, and from a turn's end to the next one's start without and with a `run` check."""
    with site() as place:
        for number in range(files):
            path = place.project / f"src/{number // 1000}/{number // 20}/file{number}.txt"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{number}\n")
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
