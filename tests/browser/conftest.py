"""A throw-away project, its server, and a browser that fails a test if a page throws an error or fetches from elsewhere."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

ROOT = Path(__file__).resolve().parents[2]
AXE = ROOT / "target/tools/node_modules/axe-core/axe.min.js"

# The agent keeps each prompt, and runs the script `agent.sh`.
HEAD = """
agent.backend = "command"
agent.command = "cat >> $SITE/prompts; sh $SITE/agent.sh"
"""


def pytest_addoption(parser):
    parser.addoption("--binary", type=Path, default=ROOT / "target/debug/autopilot")
    parser.addoption("--screenshots", type=Path)


class Site:
    """A repository whose `add` subtracts, so that one of its two tests fails."""

    def __init__(self, root, binary, page):
        self.root, self.binary, self.page, self.server = root, str(binary.resolve()), page, None
        self.project = shutil.copytree(ROOT / "fixtures/projects/calc", root / "calc")
        (root / "home").mkdir()
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(root / "home"),
            "SITE": str(root),
            "AUTOPILOT": self.binary,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "AUTOPILOT_CLAUDE": str(ROOT / "target/agents/node_modules/.bin/claude"),
        }
        self.sh("git init -qb main; git config user.name Test; git config user.email test@example.com")

    def sh(self, line, check=True):
        words = ["bash", "-ec", line]
        ended = subprocess.run(words, cwd=self.project, env=self.env, capture_output=True, text=True, check=False)
        assert not check or ended.returncode == 0, ended.stdout + ended.stderr
        return ended.stdout.strip()

    def write(self, path, text):
        (self.project / path).parent.mkdir(exist_ok=True)
        (self.project / path).write_text(text)

    def set_up(self, workflow, agent="", head=HEAD):
        self.write("autopilot.toml", head + workflow)
        self.write("../agent.sh", agent)
        self.sh("git add -A; git commit -qm 'Set up'")

    def autopilot(self, words, exits=0):
        said = self.sh(f"$AUTOPILOT {words} 2>&1 || echo exit $?")
        assert said.endswith(f"exit {exits}") if exits else not said.splitlines()[-1].startswith("exit "), said

    def prompts(self):
        return (self.root / "prompts").read_text()

    @contextlib.contextmanager
    def scripted_model(self, script):
        words, pipes = [self.binary, "scripted-model", script], {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(words, cwd=self.project, env=self.env, text=True, **pipes) as model:
            address = model.stdout.readline().strip()
            # Whatever else the CLI may try to reach gets no further than the model, which refuses it.
            self.env |= {"ANTHROPIC_BASE_URL": address, "HTTPS_PROXY": address, "NO_PROXY": "127.0.0.1"}
            self.env |= {"ANTHROPIC_API_KEY": "key-for-the-scripted-model"}
            yield

    def serve(self, listen="127.0.0.1:0"):
        words = [self.binary, "serve", "--listen", listen]
        self.server = subprocess.Popen(words, cwd=self.project, env=self.env, stdout=subprocess.PIPE, text=True)
        self.link = self.server.stdout.readline().strip()
        self.address = self.link.partition("#")[0]

    def stop_serving(self):
        self.server.terminate()
        self.server.communicate()

    def open(self, place=""):
        if not self.server:
            self.serve()
            self.page.goto(self.link)
            expect(self.page.locator("#found")).not_to_be_empty()
        self.page.goto(f"{self.address}#{place}")

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()


@pytest.fixture(scope="session")
def browser():
    expect.set_options(timeout=60_000)
    assert shutil.which("chromium"), "the tests need chromium"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser):
    context = browser.new_context(viewport={"width": 1280, "height": 900}, timezone_id="Asia/Tokyo", locale="en-GB")
    context.set_default_timeout(60_000)
    page, faults, own = context.new_page(), [], ("http://127.0.0.1:", "file:", "data:")
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
    page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
    yield page
    context.close()
    assert not faults


@pytest.fixture
def site(tmp_path, request, page):
    site = Site(tmp_path, request.config.getoption("--binary"), page)
    yield site
    if site.server:
        site.stop_serving()
    site.sh("for run in $(ls .git/autopilot/runs); do $AUTOPILOT stop $run; done", check=False)


@pytest.fixture
def audit(page, request):
    """Holds what the page shows to the accessibility rules, in light on a desktop and in dark on a phone."""
    folder = request.config.getoption("--screenshots")

    def audit(name):
        page.evaluate(AXE.read_text())
        for scheme, width in (("dark", 390), ("light", 1280)):
            page.emulate_media(color_scheme=scheme)
            page.set_viewport_size({"width": width, "height": 900})
            violations = page.evaluate("axe.run({ resultTypes: ['violations'] })")["violations"]
            if folder:
                page.screenshot(path=folder / f"{name}-{scheme}.png", full_page=True)
            assert [(it["id"], it["nodes"][0]["html"], it["nodes"][0]["failureSummary"]) for it in violations] == []
            assert page.evaluate("document.documentElement.scrollWidth") <= width, "something sticks out"

    return audit
