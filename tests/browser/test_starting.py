"""The form that starts a run or a backlog."""

import json

from playwright.sync_api import expect

WORKFLOW = """
inputs.test = { detect = "test_command", description = "the command that runs the tests" }
inputs.owner = {}

[[phase]]
name = "work"
prompt = "Do this for {{ inputs.owner }}: {{ goal }}"
attempts = 1
check = [{ name = "tests", run = 'eval "$AUTOPILOT_INPUT_TEST"', final = true }]
"""


def test_a_run_is_started_once_the_errors_beside_its_fields_are_mended(site, page, audit):
    site.set_up(WORKFLOW, "sed -i 's/a - b/a + b/' calc.mjs")
    site.open()
    page.get_by_role("link", name="Start").click()
    goal, owner, test = (page.get_by_label(name, exact=True) for name in ("Goal", "owner", "test"))
    budget = page.get_by_label("Total budget")
    expect(owner).to_be_visible()

    def is_refused(field, words):
        site.press("Start")
        expect(page.locator(".field", has=field).locator(".problem")).to_contain_text(words)

    is_refused(goal, "needs a goal")
    expect(owner).to_have_accessible_description("input owner has no value")
    expect(goal).to_be_focused()
    audit("start")
    goal.fill("Mend add")
    owner.fill("the team")
    test.fill("no-such-runner")
    budget.fill("-1")
    is_refused(budget, "more than 0")
    budget.fill("5")
    is_refused(budget, "can't be used")
    budget.fill("")
    is_refused(test, "not on PATH")
    test.fill("node --test")
    site.press("Start")
    expect(page.locator("#header")).to_contain_text("passed, verified")
    assert "Do this for the team: Mend add" in site.prompts()


def test_a_backlog_is_started_and_shows_as_a_group_with_its_spend(site, page, audit):
    for name in ("one", "two"):
        site.write(f"todo/{name}.md", f"Do job {name}")
    # A scripted model stands behind the real Claude Code, so that the runs have a cost.
    site.write("../script.toml", "[[turn]]\nphase = 'work'\nsteps = [{ say = 'Done.', usage = { input = 50000 } }]")
    site.set_up("[[phase]]\nname = 'work'\nprompt = '{{ goal }}'", head="preconditions.files = ['ready']\n")
    with site.scripted_model("../script.toml"):
        site.open("start")
        page.get_by_label("A backlog of goal files").check()
        folder = page.get_by_label("Folder of goal files")
        folder.fill("nowhere")
        site.press("Start")
        expect(folder).to_have_attribute("aria-invalid", "true")
        folder.fill("todo")
        site.press("Start")
        expect(page.locator("#start-problems")).to_contain_text("ready is missing")
        site.sh("touch ready; git add ready; git commit -qm Ready")
        page.get_by_label("Total budget").fill("10")
        site.press("Start")
        expect(page.locator("#list-notice")).to_contain_text("the backlog has started")
        group = page.locator("section", has_text="Finished (2)").locator(".backlog")
        expect(group.locator("a.run")).to_have_count(2)
    total = sum(run["cost_usd"] for run in json.loads(site.sh("$AUTOPILOT list --json")))
    assert total > 0.1
    expect(group.locator("summary")).to_have_text(f"Backlog of goals todo · 2 runs · about ${total:.2f} in all")
    audit("backlog")
