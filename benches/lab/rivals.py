"""Six phases and 60 tool calls on the real CLI, driven by autopilot and by each alternative."""

from __future__ import annotations

import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median

from .site import CLAUDE, PHASES, ROOT, site

RIVALS, INSTALLED = ROOT / "benches/rivals", ROOT / "target/rivals"
PYTHON, TAKT = INSTALLED / "python/bin", INSTALLED / "node_modules/.bin/takt"
BARE = "The bare driver"


def install() -> None:
    if not (PYTHON / "specify").exists():
        subprocess.run([sys.executable, "-m", "venv", PYTHON.parent], check=True)
        subprocess.run([PYTHON / "pip", "install", "-q", "claude-agent-sdk==0.2.205", "specify-cli==1.2.3"], check=True)
    if not TAKT.exists():
        flags = ["--no-audit", "--no-fund", "--no-package-lock", "--ignore-scripts"]
        subprocess.run(["npm", "install", "--prefix", str(INSTALLED), *flags, "takt@0.39.0"], check=True)


def drivers(binary: Path) -> dict[str, list[str | Path]]:
    takt = ["--pipeline", "--skip-git", "--quiet", "--provider=claude", "--model=claude-opus-4-5", "--task=Go."]
    return {
        BARE: [sys.executable, RIVALS / "floor.py"],
        "autopilot": [binary, "run"],
        "The SDK harness": [PYTHON / "python", RIVALS / "sdk_harness.py"],
        "The shell loop": [RIVALS / "shell_loop.sh"],
        "TAKT 0.39.0": [TAKT, *takt, "--workflow", RIVALS / "takt.yaml"],
        "Spec Kit 1.2.3": [PYTHON / "specify", "workflow", "run", RIVALS / "speckit.yml"],
    }


def once(command: list[str | Path]) -> float:
    with site() as place:
        shutil.copy(RIVALS / "autopilot.toml", place.project)
        place.commit()
        flags = "--permission-mode=acceptEdits --model=claude-opus-4-5"
        place.env |= {"SPECKIT_INTEGRATION_CLAUDE_EXTRA_ARGS": flags, "TAKT_CLAUDE_CLI_PATH": str(CLAUDE)}
        for folder in (".takt", ".claude"):
            (place.home / folder).mkdir()
        (place.home / ".claude/settings.json").write_text('{"permissions": {"allow": ["Bash"]}}')
        (place.home / ".takt/config.yaml").write_text("language: en\nprovider: claude\n")
        took = place.seconds(command)
        asked = [rule for rule, _ in place.model.requests]
        failures = [failed for _, results in place.model.requests for failed in results]
        has_all = all(asked.count(f"PHASE={name} ") >= 11 for name in PHASES) and failures == [False] * 60
        if not has_all or len(list(place.project.glob("out/*"))) != 18:
            raise SystemExit(f"{command} has not done the work: {place.model.requests}")
        return took


def together(binary: Path, rounds: int) -> float:
    """The median ratio of autopilot to the bare driver when the two run at the same time, each with its own model."""
    pair = [drivers(binary)[name] for name in (BARE, "autopilot")]
    with ProcessPoolExecutor(2) as pool:
        return median(own / bare for bare, own in (pool.map(once, pair) for _ in range(rounds)))


def in_turn(binary: Path, rounds: int) -> dict[str, tuple[float, float]]:
    """Each driver's median seconds, and the median of its ratios to the bare driver in the same round."""
    chosen = list(drivers(binary).items())
    times: dict[str, list[float]] = {name: [] for name, _ in chosen}
    for number in range(rounds):
        first = number % len(chosen)
        for name, command in chosen[first:] + chosen[:first]:
            times[name].append(once(command))
    return {
        name: (median(own), median(mine / bare for mine, bare in zip(own, times[BARE], strict=True)))
        for name, own in times.items()
    }
