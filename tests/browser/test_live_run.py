"""A run that is at work, with the real Claude Code and a scripted model, and a server that comes and goes."""

from playwright.sync_api import expect

MARKUP = "<img src=x onerror='document.title=1'>"

WORKFLOW = """
agent.allowed_tools = ["Bash(sh *)"]
policy.permissions = "ask"

[[phase]]
name = "work"
prompt = "Do this: {{ goal }}"
"""

SCRIPT = """
[[turn]]
phase = "work"
steps = [
  { say = "I will read the code first.", bash = "sh ../slow.sh" },
  { write = { path = "notes.txt", content = "First line\\n<b>What it would write</b>" } },
  { bash = "mkdir -p ~/notes" },
  { say = "That is all." },
]
"""


def test_a_live_run_is_read_steered_and_answered(site, page, audit):
    site.set_up(WORKFLOW, head="")
    site.write("../script.toml", SCRIPT)
    site.write("../slow.sh", "echo begun > early.txt; until test -e $SITE/continue; do sleep 0.05; done")
    site.autopilot("run 'Take notes' --run-id r1 --rehearse ../script.toml --in-place --detach")
    site.open("run=r1")
    conversation, questions = page.locator("#conversation"), page.locator("#questions")
    expect(conversation).to_contain_text("slow.sh")

    # The clock in the header and the attempt's own are redrawn all the time.
    page.click("#attempt-1 > summary")
    page.locator("#attempt-1 > summary b").select_text()
    pressed = page.locator("#stop").element_handle()
    for _ in range(2):
        expect(page.locator("#attempt-1 > summary")).not_to_have_text(page.text_content("#attempt-1 > summary"))
    assert page.evaluate("String(getSelection())") == "work #1"
    assert pressed.evaluate("button => button.isConnected")
    expect(page.locator("#attempt-1")).to_have_attribute("open", "")
    audit("live")

    page.click("#timeline a")
    page.reload()
    expect(page.locator("#attempt-1")).to_be_in_viewport()
    expect(page.locator("#attempt-1")).to_have_attribute("open", "")
    page.click("#review-tab")
    expect(page.locator(".file ins")).to_have_text("begun")
    page.click("#activity-tab")

    page.fill("#message", MARKUP)
    page.press("#message", "Enter")
    expect(conversation).to_contain_text(MARKUP)
    site.press("Stop")
    expect(page.locator("h1:visible")).to_contain_text("interrupted")
    (site.root / "continue").touch()
    site.press("Resume")

    expect(questions).to_contain_text("<b>What it would write</b>")
    assert "What it would write" in site.sh("$AUTOPILOT status")
    audit("call")
    site.press("Allow")
    expect(questions).to_contain_text("mkdir -p ~/notes")
    site.press("Deny")
    expect(questions.locator("input:invalid")).to_be_focused()
    questions.locator("input").fill("No notes are needed")
    site.press("Deny")
    expect(conversation).to_contain_text("a person said no: No notes are needed")
    expect(page.locator("h1:visible")).to_contain_text("passed")
    expect(conversation.get_by_text("I will read the code first.")).to_have_count(1)
    expect(page.locator("main img")).to_have_count(0)
    assert (site.project / "notes.txt").exists() and not (site.root / "home/notes").exists()


def test_the_page_says_that_it_is_disconnected_and_reconnects(site, page, audit):
    site.set_up("[[phase]]\nname = 'wait'\nrun = 'until test -e $SITE/continue; do sleep 0.05; done'", head="")
    site.autopilot("run --run-id r1 --detach")
    site.open("run=r1")
    expect(page.locator("h1:visible")).to_have_text("running")
    for _ in range(2):
        site.stop_serving()
        expect(page.locator("#disconnected")).to_be_visible()
        site.serve(site.address.split("/")[2])
        expect(page.locator("#disconnected")).to_be_hidden()
    (site.root / "continue").touch()
    expect(page.locator("h1:visible")).to_contain_text("passed")
    expect(page.locator("#conversation")).to_contain_text("the run has passed")

    page.evaluate("sessionStorage.clear()")
    expect(page.locator("#login")).to_be_visible()
    audit("login")
    page.fill("#token", site.link.partition("#token=")[2])
    page.press("#token", "Enter")
    expect(page.locator("h1:visible")).to_contain_text("passed")
