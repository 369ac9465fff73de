"""Takes the CLI's place, to make tool calls faster than it can and to time the answers: agent.py CALLS OUTPUT."""

from __future__ import annotations

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

COMMANDS = ("cargo test --workspace 2>&1 | tail -n 40", "git diff --stat && grep -rn 'fn parse' src | head")


def say(message: dict[str, Any]) -> None:
    print(json.dumps(message), flush=True)


def resident_mib() -> tuple[float, float]:
    """Of autopilot and this process's guardian: all, with what the two share counted once, and what is no file's."""
    guardian = os.getppid()
    runner = Path(f"/proc/{guardian}/stat").read_text().rpartition(")")[2].split()[1]

    def kib(pid: int | str, *names: str) -> int:
        lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
        return sum(int(line.split()[1]) for line in lines if line.startswith(names))

    whole = kib(runner, "Rss:") + kib(guardian, "Private_Clean:", "Private_Dirty:")
    return whole / 1024, (kib(runner, "Anonymous:") + kib(guardian, "Anonymous:")) / 1024


def call(number: int) -> float:
    """One call with its messages and both hooks. Gives the seconds that the first hook waited."""
    name, own = ("Bash", "Write", "Read")[number % 3], f"toolu_{number:024}"
    arguments = {"command": COMMANDS[number % 2]} if name == "Bash" else {"file_path": os.path.abspath(f"f{number}.rs")}
    use = {"type": "tool_use", "id": own, "name": name, "input": arguments}
    say({"type": "assistant", "message": {"id": f"msg_{number}", "role": "assistant", "content": [use]}})
    waits = []
    for hook in ("PreToolUse", "PostToolUse"):
        about = {"tool_name": name, "tool_use_id": own, "tool_input": arguments}
        request = {"subtype": "hook_callback", "callback_id": hook, "input": about}
        line = json.dumps({"type": "control_request", "request_id": own, "request": request})
        began = time.perf_counter()
        print(line, flush=True)
        answer = sys.stdin.readline()
        waits.append(time.perf_counter() - began)
        if '"success"' not in answer or '"deny"' in answer:
            raise SystemExit(answer)
    result = {"type": "tool_result", "tool_use_id": own, "content": "a line of output\n" * 20}
    say({"type": "user", "message": {"role": "user", "content": [result]}})
    # A model is never instant.
    time.sleep(0.0005)
    return waits[0]


def main(calls: int, output: Path) -> None:
    for frame in map(json.loads, iter(sys.stdin.readline, "")):
        if frame["type"] == "control_request":
            response = {"account": {"apiKeySource": "none needed"}}
            answer = {"subtype": "success", "request_id": frame["request_id"], "response": response}
            say({"type": "control_response", "response": answer})
            continue
        waits = [call(number) for number in range(calls // 10)]
        early = resident_mib()
        waits += [call(number) for number in range(calls // 10, calls)]
        output.write_text(json.dumps({"waits": waits, "resident_mib": [early, resident_mib()]}))
        ending = {"is_error": False, "num_turns": 1, "terminal_reason": "completed"}
        say({"type": "result", "user_message_uuids": [frame["uuid"]], **ending})


if __name__ == "__main__":
    if "--version" in sys.argv:
        print("2.1.358 (Claude Code)")
    else:
        main(int(sys.argv[1]), Path(sys.argv[2]))
