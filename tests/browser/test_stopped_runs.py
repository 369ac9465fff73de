"""Runs that have not passed: the list says why, and the page has a way on."""

import json
import os
import signal
import subprocess

from playwright.sync_api import expect

WORKFLOW = """
[[phase]]
name = "work"
prompt = "Do this: {{ goal }}"
attempts = 1
check = [{ name = "tests", run = "node --test", final = true }]
"""
MEND = "sed -i 's/a - b/a + b/' calc.mjs\n"


def test_failed_and_killed_runs_need_you_with_their_cause_and_go_on_with_a_hint(site, page, audit):
    site.set_up(WORKFLOW, MEND)
    site.autopilot("run 'Mend add' --run-id good --worktree --label team=core")
    site.write("../agent.sh", "sed -i 's/2 \\* a/5 * a/' calc.mjs")
    site.autopilot("run 'Break double' --run-id bad --worktree", exits=1)
    site.write("../agent.sh", "echo half > begun.txt; touch $SITE/busy; sleep 300")
    words = [site.binary, "run", "Write it down", "--run-id", "dead"]
    with subprocess.Popen(words, cwd=site.project, env=site.env, stderr=subprocess.DEVNULL) as killed:
        site.sh("timeout 60 sh -c 'until test -e $SITE/busy; do sleep 0.05; done'")
        os.kill(killed.pid, signal.SIGKILL)

    site.open()
    needs_you = page.locator("section", has_text="Needs you (2)")
    expect(needs_you.locator("#run-dead")).to_contain_text("the run's process died")
    expect(needs_you.locator("#run-bad")).to_contain_text("doubles")
    expect(page.locator("a.run").last).to_contain_text("proven")
    expect(page).to_have_title("(2) autopilot")
    audit("list")
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.locator("#run-bad").bounding_box()["width"] > 360
    page.fill("#search", "TEAM=core")
    page.reload()
    expect(page.locator("a.run")).to_contain_text(["Mend add"])
    expect(page.locator("a.run")).to_have_count(1)
    page.fill("#search", "")
    page.select_option("#show", "Not verified")
    expect(page.locator("#found")).to_have_text("2 of 3 runs")

    page.click("#run-bad a")
    expect(page.locator("#failures pre").first).to_contain_text("20")
    page.locator("#failures").get_by_text("The whole output").click()
    expect(page.locator("#failures details details pre")).to_contain_text("doubles")
    audit("failed")
    site.press("Dismiss")
    expect(page).to_have_title("(1) bad · autopilot")

    site.write("mine.txt", "Written after the kill.")
    site.open("run=dead")
    expect(page.locator("#header")).to_contain_text("Files changed1")
    expect(page.locator(".file ins")).to_have_text(["half"])
    site.write("../agent.sh", MEND)
    page.fill("#message", "Look at the minus sign.")
    site.press("Resume")
    expect(page.locator("#header")).to_contain_text("passed, verified")
    assert "Look at the minus sign." in site.prompts()


def test_a_budget_that_is_spent_can_be_raised(site, page):
    site.set_up(WORKFLOW, head="")
    steps = f"{{ bash = 'true', usage = {{ input = 900000 }} }}, {{ bash = {json.dumps(MEND)} }}"
    site.write("../script.toml", f"[[turn]]\nphase = 'work'\nsteps = [{steps}]")
    site.autopilot("run 'Mend add' --run-id r1 --budget-usd 0.01 --rehearse ../script.toml --in-place", exits=5)
    site.open("run=r1")
    page.get_by_label("Raise the budget").fill("75")
    site.press("Resume")
    expect(page.locator("#header")).to_contain_text("passed, verified")
    assert json.loads(site.sh("$AUTOPILOT status --json"))["budget_usd"] == 75


def test_a_pilot_goes_on_and_failed_items_are_retried_or_given_up(site, page, audit):
    command = "echo looking at $AUTOPILOT_ITEM; ! grep -qx $AUTOPILOT_ITEM $SITE/broken"
    site.set_up(f"[[phase]]\nname = 'each'\nfor_each = {{ run = 'seq 30' }}\nattempts = 1\nrun = '{command}'", head="")
    site.write("../broken", "14\n22\n29\n")
    site.autopilot("run --run-id r1 --limit 3")
    site.open()
    expect(page.locator("section", has_text="Needs you")).to_contain_text("3 of 30")
    page.click("a.run")
    expect(page.locator("#header")).to_contain_text("3 of 30")
    site.press("Do the other 27 items")

    expect(page.locator("#retry")).to_have_text("Retry 3 items")
    expect(page.locator("#failures pre")).to_have_text([f"looking at {item}" for item in (14, 22, 29)])
    assert page.locator("#review section").first.get_attribute("id") == "failures"
    audit("items")
    site.write("../broken", "22\n")
    page.get_by_label("Give up 22").check()
    site.press("Give up 1, and retry 2")
    expect(page.locator("h1:visible")).to_contain_text("passed")
    expect(page.locator("#items")).to_contain_text("29 of 30 have passed")
