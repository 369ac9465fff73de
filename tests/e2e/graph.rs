//! Phases side by side, what passes between them, and workflows within workflows.

use serde_json::json;

use crate::site::{Site, assert_has, assert_lacks, meet, one_phase, turn};

#[test]
fn readers_share_the_tree_and_writers_queue_for_it() {
    let alone = "mkdir $SITE/alone && sleep 0.1 && rmdir $SITE/alone";
    let phase = |name, keys: &str| format!("[[phase]]\nname = '{name}'\nneeds = []\nattempts = 1\n{keys}\n");
    let reader = format!("writes = false\ncheck = [{{ run = '{}; touch report-$$' }}]", meet(3));
    let phases = ["a", "b", "c"].map(|name| phase(name, &reader)).concat()
        + &["d", "e"].map(|name| phase(name, &format!("run = '{alone}'"))).concat();
    Site::new(&phases).run().exits(0).says("changed  nothing");
}

#[test]
fn a_phase_that_may_not_write_is_stopped_and_only_the_writer_keeps_failing() {
    let phase = |name| {
        format!(
            "[[phase]]\nname = '{name}'\nneeds = []\nwrites = false\nsession = 'fresh'\nprompt = 'Look.'\n"
        )
    };
    let together = format!("{{ bash = '{}' }}", meet(2));
    let write = "{ write = { path = 'new.txt', content = 'x' } }, { bash = 'echo x >> leap.sh; mkdir __pycache__; touch __pycache__/a' }";
    let notes = "{ write = { path = '{{ phase.dir }}/notes.md', content = 'x' } }";
    let script = turn("guilty", 1, &format!("{together}, {write}"))
        + &turn(
            "honest",
            1,
            &format!("{together}, {{ bash = 'until test -e __pycache__; do sleep 0.02; done' }}"),
        )
        + &turn("guilty", 2, "{ bash = 'touch other' }")
        + &turn("honest", 2, notes);
    let site = Site::new(&(phase("guilty") + &phase("honest"))).script(&script);
    site.run().exits(0).says("this phase may not change the working tree").says("back: leap.sh");
    assert_eq!(site.attempts(), [3, 2]);
    assert_eq!(site.sh("git status --short"), "?? __pycache__/\n?? e2e-evidence/");
    assert!(site.has("e2e-evidence/r1/honest/files/notes.md"));
}

#[test]
fn outputs_are_corrected_in_the_same_turn_and_reach_prompts_commands_and_conditions() {
    let workflow = r#"
        inputs.quick.default = true
        [[phase]]
        name = "plan"
        prompt = "Plan."
        outputs = { risk = { enum = ["low", "high"] }, files = { type = "array", items.type = "string" } }
        [[phase]]
        name = "count"
        run = 'echo "n=$(echo "$AUTOPILOT_OUTPUT_PLAN_FILES" | tr -cd , | wc -c)" >> "$AUTOPILOT_OUTPUTS"'
        outputs.n = "integer"
        [[phase]]
        name = "audit"
        when = "outputs.plan.risk == 'high' or inputs.quick"
        run = "false"
        [[phase]]
        name = "work"
        when = "outputs.count.n == 1 and status.audit == 'skipped'"
        prompt = "Mend {{ outputs.plan.files | join(' and ') }}."
    "#;
    let calls = "{ outputs = { risk = 'none', files = [] } }, { outputs = { risk = 'low', files = ['{{ goal }}', 'b'] } }";
    let site = Site::new(workflow).script(&(turn("plan", 1, "") + &turn("plan", 2, calls)));
    site.autopilot("run --set quick=maybe").exits(2).says("`maybe`");
    site.autopilot("run --run-id r1 --set quick=False").exits(0).says("attempt 2");
    assert_has(&site.conversation_of("plan"), "`risk`: the value is not one of");
    assert_has(&site.prompts()[2], "Mend {{ goal }} and b.");
    assert_eq!(json!([site.attempts(), site.phase("audit")["status"]]), json!([[2, 1, 0, 1], "skipped"]));
}

#[test]
fn a_command_that_gives_wrong_outputs_fails() {
    let site = Site::new(
        "phase = [{ name = 'a', run = 'echo n=x > $AUTOPILOT_OUTPUTS', outputs.n = 'integer', attempts = 1 }]",
    );
    site.run().exits(1).says("`n`: ");
}

#[test]
fn a_run_whose_final_check_was_skipped_is_not_verified() {
    let skipped = "[[phase]]\nname = 'more'\nwhen = 'false'\ncheck = [{ run = 'false', final = true }]";
    let site = Site::new(&(one_phase("", "") + skipped));
    site.run().exits(0).says("not verified").says("phase `more` was skipped");
    site.autopilot("gate").exits(1);
}

#[test]
fn an_always_phase_runs_after_a_failure_and_again_after_the_retry() {
    let site = Site::new(
        "phase = [{ name = 'a', run = 'test -e $SITE/go', attempts = 1 }, { name = 'b', run = 'echo b >> $SITE/log' },
                  { name = 'tidy', always = true, run = 'echo tidy >> $SITE/log' }]",
    );
    site.run().exits(1).says("phase `a` failed");
    site.run().exits(1);
    assert_eq!(site.read("../log"), "tidy\n");
    site.touch("go");
    site.autopilot("resume").exits(0);
    assert_eq!(site.read("../log"), "tidy\nb\ntidy\n");
}

#[test]
fn the_findings_of_phases_that_failed_side_by_side_all_go_back() {
    let reviewer = |name| {
        format!(
            "[[phase]]\nname = '{name}'\nneeds = ['work']\nprompt = 'Judge.'\nwrites = false\nsession = 'fresh'\non_fail = 'work'\n"
        )
    };
    let veto = |name| turn(name, 1, &format!("{{ verdict = 'fail', findings = ['found by {name}'] }}"));
    let site =
        Site::new(&(one_phase("", "") + &reviewer("a") + &reviewer("b"))).script(&(veto("a") + &veto("b")));
    site.run().exits(0);
    assert_eq!(site.attempts(), [2, 2, 2]);
    ["found by a", "found by b"]
        .iter()
        .for_each(|finding| assert_has(&site.conversation_of("work"), finding));
}

#[test]
fn a_fork_starts_where_its_phase_ended_and_pays_only_for_itself() {
    let site = Site::new(
        "phase = [{ name = 'plan', prompt = 'The plan is blue.' }, { name = 'later', prompt = 'Something else.' },
                  { name = 'each', prompt = 'Do {{ item }}.', for_each = ['x', 'y'], fork = 'plan', worktree = true }]",
    );
    site.run().exits(0);
    let seen = site.conversation_of("each[y]");
    assert_has(&seen, "The plan is blue.");
    ["Something else.", "Do x."].iter().for_each(|text| assert_lacks(&seen, text));
    let one = site.phase("plan")["cost_usd"].clone();
    assert_eq!(site.children("each", "cost_usd"), json!([one, one]));
}

#[test]
fn a_fork_of_a_conversation_that_is_gone_is_briefed_instead() {
    let site = Site::new(
        "limits.backoff = '10ms'
         phase = [{ name = 'plan', prompt = 'Plan.' }, { name = 'wait', approval = true }, { name = 'do', prompt = 'Do.', fork = 'plan' }]",
    );
    site.run().exits(6);
    site.sh("rm -r $HOME/.claude/projects; $AUTOPILOT approve r1");
    site.autopilot("resume").exits(0).says("new session");
    assert_has(&site.conversation_of("do"), "Phase `plan` has passed.");
}

fn calling(outer: &str) -> Site {
    let site = Site::new(&format!(
        "{outer}\n[[phase]]\nname = 'inner'\nworkflow = 'flows/inner.toml'\ninputs.word = 'from {{{{ run.id }}}}'\n"
    ));
    site.write("flows/ask.md", "Say {{ inputs.word }}.");
    site.write(
        "flows/inner.toml",
        "inputs = { word = {}, test.detect = 'test_command' }\npolicy.read_only = ['README.md']
         [[phase]]\nname = 'say'\nprompt_file = 'ask.md'
         [[phase]]\nname = 'prove'\ncheck = [{ name = 'tests', run = 'eval \"$AUTOPILOT_INPUT_TEST\"', final = true }]",
    );
    site
}

#[test]
fn a_workflow_runs_as_a_phase_with_its_inputs_its_policy_and_its_final_checks() {
    let site = calling("").script(&turn("inner/say", 1, "{ write = { path = 'README.md', content = 'x' } }"));
    let spoil =
        "[[phase]]\nname = 'spoil'\nattempts = 1\nrun = 'test -e $SITE/go || echo echo broken >> leap.sh'";
    site.write("autopilot.toml", site.read("autopilot.toml") + spoil);
    site.run().exits(2).says("--set test=");
    site.autopilot("run --run-id r1 --set 'test=sh test.sh'")
        .exits(1)
        .says("is read-only")
        .says("phase `spoil` failed");
    assert_has(&site.prompts()[0], "Say from r1.");
    assert_eq!(site.children("inner", "name"), json!(["inner/say", "inner/prove"]));
    assert_eq!(site.phase("inner")["cost_usd"], site.report()["cost_usd"]);
    site.sh("git checkout leap.sh; touch $SITE/go");
    site.autopilot("resume").exits(0).says("passed, verified");
    site.autopilot("gate --rerun").exits(0).says("check `tests` passes on");
}

#[test]
fn a_workflow_within_a_run_spends_the_runs_budget() {
    let site = calling("limits.budget_usd = 0.0001\n[[phase]]\nname = 'first'\nprompt = 'Spend.'");
    site.autopilot("run --run-id r1 --set test=true").exits(5);
    assert_eq!(site.requests().len(), 1);
}

#[test]
fn a_workflow_and_a_run_are_drawn_in_every_format() {
    let site = Site::new(
        r#"phase = [{ name = 'a', run = 'true' }, { name = 'b', run = 'test "$AUTOPILOT_ITEM" = x', for_each = ['x', '"]<b>'], attempts = 1 },
                    { name = 'c', needs = ['a', 'b'], workflow = 'verify', inputs.test = 'true', on_fail = 'a' }]"#,
    );
    let drawn = |arguments: &str| site.autopilot(&format!("graph {arguments}")).exits(0).stdout;
    assert_eq!(
        drawn(""),
        "a\nb         after a                for_each\nc         after a, b; back to a  workflow\n  verify\n"
    );
    site.run().exits(1);
    assert_has(&drawn("r1"), "failed: 1 passed, 1 failed");
    assert_has(&drawn("--run --format mermaid"), "n_1_1[\"#34;#93;#60;b#62;<br>failed\"]");
    assert_has(&drawn("r1 --format dot"), r#"n_1_1 [label="\"]<b>\nfailed""#);
    let svg = drawn("r1 --format svg");
    let svg = roxmltree::Document::parse(&svg).unwrap();
    assert_eq!(
        svg.descendants().filter(|node| node.has_tag_name(("http://www.w3.org/2000/svg", "rect"))).count(),
        3
    );
    site.autopilot("graph nothing").exits(2);
}

#[test]
fn a_recorded_run_replays_to_the_same_tree_somewhere_else() {
    let workflow = one_phase("", "verdict = true")
        + "[[phase]]\nname = 'each'\nprompt = 'Do.'\nfor_each = ['x', 'y']\nworktree = true\n";
    let script = turn(
        "work",
        1,
        "{ say = 'Trying.', bash = 'echo exit 1 >> test.sh' }, { verdict = 'pass' }",
    ) + &turn(
        "work",
        2,
        "{ bash = 'git checkout test.sh' }, { tool = 'Agent', input = { description = 'd', prompt = 'Help out.' } }, { verdict = 'pass' }",
    ) + "[[turn]]\nsubagent = 'Help out.'\nsteps = [{ write = { path = '@SITE/project/helped', content = 'x' } }]\n\
           [[turn]]\nphase = 'each'\nsteps = [{ write = { path = '{{ project }}/{{ item }}.txt', content = 'x' } }]";
    let site = Site::new(&workflow).script(&script);
    site.run().exits(0).says("3 files: helped, x.txt, y.txt");
    let (recorded, tree) =
        (site.autopilot("report r1 --format rehearsal").exits(0).stdout, site.report()["tree"].clone());
    assert_lacks(&recorded, site.root.to_str().unwrap());
    site.write("../recorded.toml", recorded);
    site.sh("git clean -qfd");
    let replay = site.autopilot("run --rehearse ../recorded.toml --json").exits(0).json();
    assert_eq!(json!([replay["tree"], replay["phases"][0]["attempts"]]), json!([tree, 2]));
    assert_eq!(site.sh("git status --short; ls -A $HOME/.local/state/autopilot/worktrees"), "");
}

#[test]
fn a_kill_does_not_let_a_write_of_a_phase_that_may_not_write_through() {
    let write = "test -e $SITE/go || { echo written >> leap.sh; touch $SITE/busy; sleep 600; }";
    let site = Site::new(&format!("phase = [{{ name = 'a', writes = false, run = '{write}' }}]"));
    let running = site.spawn("run --run-id r1");
    site.wait_for("busy");
    running.signal(nix::sys::signal::Signal::SIGKILL);
    site.touch("go");
    site.autopilot("resume").exits(0).says("back: leap.sh").says("changed  nothing");
}
