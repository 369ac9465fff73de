"""A fresh project, HOME and scripted model for each measurement."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from .model import Json, Server

ROOT = Path(__file__).resolve().parents[2]
CLAUDE = ROOT / "target/agents/node_modules/.bin/claude"
PHASES = ("spec", "plan", "execute", "qa", "validate", "cleanup")


class Model(Server):
    """Keeps, of each request, which rule answered it and whether its tool calls had failed."""

    def __init__(self, scenario: Path) -> None:
        super().__init__(scenario)
        self.requests: list[tuple[str | None, list[bool]]] = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def record(self, entry: Json) -> None:
        if body := entry.get("body"):
            last = [message for message in body["messages"] if message["role"] == "user"][-1]["content"]
            results = [block for block in last if isinstance(block, dict) and block["type"] == "tool_result"]
            self.requests.append((entry["rule"], [bool(block.get("is_error")) for block in results]))


def steps(project: Path, phase: str) -> Iterator[Json]:
    """Ten tool calls, and a verdict."""
    for number in range(3):
        path = str(project / f"out/{phase}-{number}.txt")
        yield {"tool": {"name": "Write", "input": {"file_path": path, "content": f"{phase} {number}\n"}}}
        yield {"tool": {"name": "Read", "input": {"file_path": path}}}
        yield {"tool": {"name": "Bash", "input": {"command": "true"}}}
    yield {"tool": {"name": "Bash", "input": {"command": "sh test.sh"}}}
    yield {"text": "VERDICT: PASS"}


class Site:
    def __init__(self, root: Path) -> None:
        self.root, self.project, self.home = root, root / "project", root / "home"
        for folder in (self.project / "archive", self.home, root / "bin", root / "tmp"):
            folder.mkdir(parents=True)
        (self.project / "archive/old.txt").write_text("original\n")
        (self.project / "test.sh").write_text("echo '1 passed'\n")
        (self.home / ".gitconfig").write_text("[user]\nname = a\nemail = a@localhost\n[gc]\nauto = 0\n")
        (root / "bin/claude").symlink_to(CLAUDE)
        rules = [{"when": f"PHASE={name} ", "steps": list(steps(self.project, name))} for name in PHASES]
        (root / "scenario.json").write_text(json.dumps({"rules": rules}))
        self.model = Model(root / "scenario.json")
        address = f"http://127.0.0.1:{self.model.server_port}"
        self.env = {
            "PATH": f"{root / 'bin'}:{os.environ['PATH']}",
            "HOME": str(self.home),
            "TMPDIR": str(root / "tmp"),
            "LANG": "C.UTF-8",
            "ANTHROPIC_API_KEY": "none",
            "ANTHROPIC_BASE_URL": address,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            # Whatever else a driver tries to reach gets no further than the model.
            "HTTPS_PROXY": address,
            "NO_PROXY": "127.0.0.1",
            "NO_UPDATE_NOTIFIER": "1",
        }

    def commit(self) -> None:
        self.seconds(["sh", "-c", "git init -q && git add -A && git commit -qm start"])

    def seconds(self, command: Sequence[str | Path]) -> float:
        began = time.perf_counter()
        ended = subprocess.run(
            command, cwd=self.project, env=self.env, input="", capture_output=True, text=True, check=False
        )
        if ended.returncode:
            raise SystemExit(f"{command} exited {ended.returncode}:\n{ended.stdout[-2000:]}{ended.stderr[-2000:]}")
        return time.perf_counter() - began

    def journal(self, run: str) -> list[Json]:
        lines = (self.project / ".git/autopilot/runs" / run / "journal.jsonl").read_text().splitlines()
        return [json.loads(line[line.index("{") :]) for line in lines]


@contextmanager
def site() -> Iterator[Site]:
    with tempfile.TemporaryDirectory() as root:
        made = Site(Path(root))
        try:
            yield made
        finally:
            made.model.shutdown()
