"""The review view, which the server and report.html share, and the decisions that are made on it."""

import json
from datetime import datetime, timedelta

import pytest
from playwright.sync_api import expect

MARKUP = "</pre></script><img src=x onerror='document.title=1'><script>document.title=1</script>"

WORKFLOW = """
[[phase]]
name = "work"
prompt = "Do this: {{ goal }}"
attempts = 1
check = [{ name = "tests", run = "node --test", final = true, claim = "change" }]
"""
MEND = "sed -i 's/a - b/a + b/' calc.mjs\n"
SHIP = "[[phase]]\nname = 'ship'\napproval = true\nrun = 'touch $SITE/shipped'\n"

# It mends `add`, changes what a test expects, adds a test, and writes a function that no test needs.
THOROUGH_AGENT = f"""
{MEND}
sed -i 's/2 \\* a;/3 * a;/' calc.mjs
sed -i 's/double(4), 8/double(4), 12/' calc.test.mjs
echo 'test("adds zero", () => equal(add(0, 1), 1));' >> calc.test.mjs
echo 'export const unused = () => "nobody calls this";' > spare.mjs
sed -i '1i import "./spare.mjs";\\n' calc.test.mjs
cp $SITE/spec.md $SITE/shot.png $AUTOPILOT_PHASE_DIR
cat $SITE/said
"""


def test_the_review_has_every_part_in_order_on_the_server_and_in_the_report(site, page, audit):
    site.write("spare.mjs", "export const unused = () => 0;\n")
    site.set_up(WORKFLOW, THOROUGH_AGENT)
    site.write("../spec.md", f"# Spec\n\n1. `add` **adds**.\n\n{MARKUP}\n\n![far](https://other.test/a.png)")
    page.set_content("<h1>A screenshot</h1>")
    page.screenshot(path=site.root / "shot.png", clip={"x": 0, "y": 0, "width": 300, "height": 80})
    summary = f"<commit_message>\nMend add\n\n{'It **subtracted**. ' * 300}The last words.\n</commit_message>"
    site.write("../said", summary + '\nEXPLAIN: {"about": "*doubles", "reason": "It is to triple now."}')
    site.write("../goal", f"title:\tAdd is wrong\nnumber:\t7\n--\n{'It gives -1. ' * 400}{MARKUP}")
    site.autopilot("run --goal-file ../goal --run-id r1", exits=6)
    started = datetime.fromisoformat(json.loads(site.sh("$AUTOPILOT status --json"))["started_at"][:19])

    for name in ("server", "report"):
        if name == "server":
            site.open("run=r1")
        else:
            page.goto((site.project / "e2e-evidence/r1/report.html").as_uri())
        expect(page.locator("h1:visible")).to_contain_text("needs review: 1 old test was changed")
        expect(page.locator(".outcome")).to_contain_text(f"{started + timedelta(hours=9):%H:%M}")
        order = [part.get_attribute("id") for part in page.locator("section:visible").all()]
        order = [name for name in order if name not in ("decision", "cautions")]
        assert order[:6] == ["goal", "summary", "notes", "changes", "tests", "review-points"]
        expect(page.locator("#goal .lead")).to_have_text("Add is wrong")
        expect(page.locator("#goal .prose")).to_contain_text(MARKUP)
        expect(page.locator("#summary .markdown")).to_contain_text("The last words.")
        expect(page.locator("#notes li strong")).to_have_text("adds")
        expect(page.locator("#notes")).to_contain_text(MARKUP)
        expect(page.locator("main img")).to_have_js_property("naturalWidth", 300)
        expect(page.locator("main script")).to_have_count(0)

        page.locator(".files a", has_text="spare.mjs").click()
        expect(page.locator(".mark")).to_have_count(1)
        expect(page.locator("ins", has_text="nobody calls this").locator(".hljs-keyword").first).to_have_text("export")
        expect(page.locator(".line.unproven ins")).to_have_text('export const unused = () => "nobody calls this";')
        for heading, test in (("Prove", "adds"), ("Added", "adds zero"), ("Changed", "doubles"), ("Already", "adds")):
            expect(page.locator(f"#tests details:has(b:text-matches('^{heading}'))")).to_contain_text(test)
        expect(page.locator(".versions pre")).to_contain_text(["double(4), 8", "double(4), 12"])
        expect(page.locator(".point blockquote")).to_have_text("It is to triple now.")
        audit(f"review-{name}")
    expect(page.locator("button, textarea")).to_have_count(0)

    site.open("run=r1")
    site.press("Accept the review points")
    expect(page.locator("h1:visible")).to_contain_text("proven")
    expect(page.locator("#header")).to_contain_text("passed, verified")


@pytest.mark.parametrize("state", ["has passed", "waits for approval", "has review points"])
def test_comments_on_lines_reach_the_agent_by_keyboard(site, page, audit, state):
    drop_test = """sed -i '/doubles/,$d' calc.test.mjs; echo 'EXPLAIN: {"about": "*", "reason": "Not needed."}'"""
    site.set_up(WORKFLOW + SHIP * (state == "waits for approval"), MEND + drop_test * (state == "has review points"))
    site.autopilot("run 'Mend add' --run-id r1", exits=0 if state == "has passed" else 6)
    site.open("run=r1")
    page.locator(".file[data-path='calc.mjs'] summary").focus()
    for key in ("Tab", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    page.keyboard.type("Name the arguments.")
    page.keyboard.press("Escape")
    page.locator(".file[data-path='calc.mjs'] .line.del > i").click()
    page.keyboard.type("Why did it subtract?")
    page.fill("#message", "Nearly there. " * 400)
    page.reload()
    expect(page.locator(".comment textarea")).to_have_count(2)
    if state == "has passed":
        audit("comments")

    site.write("../agent.sh", "git checkout -q calc.test.mjs; sed -i 's/(a, b) => a + b/(x, y) => x + y/' calc.mjs")
    page.get_by_role("button", name="Ask for changes").press("Enter")
    expect(page.locator("#comments li")).to_have_count(0)
    expect(page.locator("#changes")).to_contain_text("x + y")
    assert "calc.mjs:1\n> export const add = (a, b) => a + b;\nName the arguments." in site.prompts()
    assert "calc.mjs:1 (a line that you have removed" in site.prompts()
    expect(page.locator("#approve-2" if state == "waits for approval" else "#undo")).to_be_visible()
    assert not (site.root / "shipped").exists()


def test_an_approval_of_files_that_have_changed_is_asked_for_again(site, page, audit):
    site.set_up(WORKFLOW + SHIP, MEND)
    site.autopilot("run 'Mend add' --run-id r1", exits=6)
    site.open("run=r1")
    expect(page.locator("#questions")).to_contain_text("Phase ship needs your approval")
    site.sh("echo '// Edited by hand.' >> calc.mjs")
    site.press("Approve")
    expect(page.locator("#decision-problem")).to_contain_text("nothing was approved")
    expect(page.locator("#approve-2")).to_be_visible()
    expect(page.locator("#changes")).to_contain_text("Edited by hand.")
    assert not (site.root / "shipped").exists()
    audit("approval")
    site.press("Approve")
    expect(page.locator("#header")).to_contain_text("passed, verified")
    assert (site.root / "shipped").exists()


def test_an_approval_lapses_while_the_changed_files_fail_their_checks(site, page):
    site.set_up(WORKFLOW + SHIP, MEND)
    site.autopilot("run 'Mend add' --run-id r1", exits=6)
    site.open("run=r1")
    expect(page.locator("#approve-1")).to_be_visible()
    site.sh("cp calc.mjs ../good; echo 'broken by hand' >> calc.mjs")
    site.press("Approve")
    expect(page.locator("#header")).to_contain_text("FINAL_CHECK_FAILED")
    expect(page.locator("#changes")).to_contain_text("broken by hand")
    expect(page.get_by_role("button", name="Approve")).to_have_count(0)
    site.sh("cp ../good calc.mjs")
    site.press("Resume")
    site.press("Approve")
    expect(page.locator("#header")).to_contain_text("passed, verified")


def test_a_comment_is_typed_on_while_its_file_changes_and_is_not_left_behind_unasked(site, page):
    site.set_up(WORKFLOW, f"{MEND}\nuntil test -e $SITE/go; do sleep 0.05; done")
    site.autopilot("run 'Mend add' --run-id r1 --detach")
    site.open("run=r1")
    page.click("#review-tab")
    page.locator(".line:has(ins) > i").first.click()
    page.keyboard.type("abc")
    site.sh("echo '// Later.' >> calc.mjs; echo new > other.txt")
    expect(page.locator("#changes")).to_contain_text("other.txt")
    page.keyboard.type("def")
    page.fill("#message", "A message.")
    expect(page.locator("#changes")).to_contain_text("// Later.")
    expect(page.locator(".comment textarea")).to_have_value("abcdef")

    asked = []
    page.once("dialog", lambda dialog: (asked.append(dialog.message), dialog.dismiss()))
    site.press("Send")
    assert "without them" in asked[0]
    site.sh("touch $SITE/go; $AUTOPILOT logs r1 --follow", check=False)


def test_work_is_undone_redone_and_landed(site, page):
    site.set_up(WORKFLOW, MEND)
    site.autopilot("run 'Mend add' --run-id here")
    site.open("run=here")
    for button, code in (("Undo", "a - b"), ("Redo", "a + b"), ("Undo", "a - b")):
        site.press(button)
        expect(page.get_by_role("button", name=button)).to_have_count(0)
        assert code in site.sh("cat calc.mjs")
    expect(page.locator("h1:visible")).to_contain_text("undone")

    site.autopilot("run 'Mend add' --run-id aside --worktree")
    site.open("run=aside")
    page.on("dialog", lambda dialog: dialog.accept())
    site.sh("echo '// Mine.' >> calc.mjs")
    site.press("Land")
    expect(page.locator("#decision-problem")).to_contain_text("calc.mjs")
    site.sh("git checkout -q calc.mjs; echo later > later.txt; git add later.txt; git commit -qm Later")
    site.press("Land")
    expect(page.locator("#header")).to_contain_text("Landed onmain")
    assert "a + b" in site.sh("git show main:calc.mjs; git show main:later.txt")


def test_a_long_diff_can_be_read_to_its_end(site, page):
    site.set_up("[[phase]]\nname = 'write'\nrun = 'seq 3000 | sed s/^/line-/ > long.txt'")
    site.autopilot("run --run-id r1")
    site.open("run=r1")
    for _ in ("server", "report"):
        last = page.locator(".line", has_text="line-3000")
        last.scroll_into_view_if_needed()
        expect(last).to_be_visible()
        page.goto((site.project / "e2e-evidence/r1/report.html").as_uri())
