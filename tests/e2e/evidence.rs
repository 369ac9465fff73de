//! What a run leaves behind.

use serde_json::{Value, json};

use crate::site::{HANG, Site, assert_has, assert_lacks, one_phase, work};

const SUBAGENT: &str = "{ tool = 'Agent', input = { description = 'd', prompt = 'Look around', subagent_type = 'general-purpose' } }";

#[test]
fn hooks_are_logged_with_true_exit_codes_failed_tools_and_subagents() {
    let steps = format!(
        "{{ bash = 'exit 3' }}, {{ bash = 'grep nothing leap.sh' }}, {{ tool = 'Read', input.file_path = 'gone' }}, {SUBAGENT}"
    );
    let site = Site::new(&one_phase("", ""))
        .script(&(work(&steps) + "[[turn]]\nsubagent = 'Look around'\nsteps = [{ bash = 'ls' }]"));
    site.run().exits(0);
    let hooks = site.log("hooks");
    let gist: Vec<Value> = hooks
        .iter()
        .map(|line| json!([line["phase"], line["tool"], line["exit_code"], line["subagent"]]))
        .collect();
    let expected = json!([
        ["pre", "Bash", null, null],
        ["post", "Bash", 3, null],
        ["pre", "Bash", null, null],
        ["post", "Bash", 1, null],
        ["pre", "Read", null, null],
        ["post", "Read", null, null],
        ["pre", "Agent", null, null],
        ["pre", "Bash", null, "general-purpose"],
        ["post", "Bash", 0, "general-purpose"],
        ["post", "Agent", null, null],
    ]);
    assert_eq!(json!(gist), expected);
    let (pre, post) = (&hooks[0], &hooks[1]);
    assert_eq!(
        json!([pre["decision"], pre["run_id"], pre["workflow_phase"], pre["attempt"]]),
        json!(["allow", "r1", "work", 1])
    );
    assert_eq!(
        (&post["session_id"], &post["tool_use_id"]),
        (&site.phase("work")["session_id"], &pre["tool_use_id"])
    );
    assert!(
        post["ts"].as_f64() >= pre["ts"].as_f64()
            && post["duration_ms"].is_u64()
            && hooks[5]["failed"] == true
    );
}

#[test]
fn a_subagent_cannot_give_the_verdict() {
    let script = work(SUBAGENT) + "[[turn]]\nsubagent = 'Look around'\nsteps = [{ verdict = 'pass' }]";
    Site::new(&one_phase("", "verdict = true\nattempts = 1"))
        .script(&script)
        .run()
        .exits(1)
        .says("no verdict");
}

#[test]
fn logs_and_status_are_there_while_the_run_is_live() {
    let site = Site::new(&one_phase("", "")).script(&work(HANG));
    let _running = site.spawn("run --run-id r1");
    site.wait_for("busy");
    assert_eq!(site.log("hooks")[0]["phase"], "pre");
    let status = site.status();
    assert_eq!(json!([status["status"], status["phases"][0]["status"]]), json!(["running", "running"]));
    assert_eq!(status["phases"][0]["session_id"], site.requests()[0]["session"]);
}

#[test]
fn the_session_id_is_journaled_before_the_first_prompt() {
    let spy = r#"while read -r line; do
        case $line in '{"type":"user"'*) cp .git/autopilot/runs/r1/journal.jsonl $SITE/journal-at-prompt;; esac
        printf '%s\n' "$line"
    done | "$REAL" "$@""#;
    let site = Site::new(&one_phase("", "")).wrap_agent(spy);
    site.run().exits(0);
    assert_has(&site.read("../journal-at-prompt"), site.requests()[0]["session"].as_str().unwrap());
}

#[test]
fn the_transcript_keeps_messages_verbatim_and_marks_the_agents_own_evidence() {
    let site = Site::new(&one_phase("", "")).wrap_agent(r#""$REAL" "$@" | tee $SITE/stdout"#);
    let site = site.script(&work(
        "{ say = 'Here.', tool = 'mcp__autopilot__evidence', input = { title = 'Bench', content = '3 ms' } }",
    ));
    site.run().exits(0);
    let transcript = site.read("e2e-evidence/r1/transcript.jsonl");
    let stdout = site.read("../stdout");
    let (partial, whole): (Vec<&str>, Vec<&str>) =
        stdout.lines().partition(|line| line.contains(r#""type":"stream_event""#));
    let messages: Vec<&str> = whole
        .into_iter()
        .filter(|line| line.contains(r#""type":"assistant""#) || line.contains(r#""type":"result""#))
        .collect();
    assert!(!partial.is_empty() && messages.len() == 4);
    messages.iter().for_each(|line| assert_has(&transcript, line));
    assert_lacks(&transcript, "stream_event");
    let note = site.log("transcript").into_iter().find(|line| line["type"] == "evidence").unwrap();
    assert_eq!(
        json!([note["source"], note["message"]]),
        json!(["agent", { "title": "Bench", "content": "3 ms" }])
    );
}

#[test]
fn evidence_that_the_agent_deletes_is_made_again_with_earlier_phases_files() {
    let workflow = "[[phase]]\nname = 'spec'\nrun = 'echo criteria > $AUTOPILOT_PHASE_DIR/spec.md'
        check = [{ file = '{{ phase.dir }}/spec.md', final = true }]\n[[phase]]\nname = 'work'\nprompt = 'Tidy.'";
    let site = Site::new(workflow).script(&work("{ bash = 'git clean -fdxq && touch new' }"));
    site.run().exits(0);
    assert_eq!(
        (site.read("e2e-evidence/r1/spec/files/spec.md").as_str(), site.log("hooks").len()),
        ("criteria\n", 2)
    );

    let listing = "cd e2e-evidence && find . -type f | sort | xargs cksum";
    let before = site.sh(listing);
    site.sh("rm -r e2e-evidence");
    site.autopilot("report").exits(0).says("# Run r1: passed");
    assert_eq!(site.sh(listing), before);
}

#[test]
fn evidence_of_another_run_with_the_same_id_satisfies_no_check_and_is_kept() {
    let site =
        Site::new("[[phase]]\nname = 'spec'\nattempts = 1\ncheck = [{ file = '{{ phase.dir }}/spec.md' }]");
    site.write("e2e-evidence/r1/spec/files/spec.md", "from another checkout");
    site.run().exits(1).says("r1.before-");
    assert_eq!(site.sh("cat e2e-evidence/r1.before-*/spec/files/spec.md"), "from another checkout");
}

#[test]
fn the_last_lines_say_what_happened_changed_and_cost_and_what_to_type() {
    let site = Site::new(&one_phase("", "")).script(&work("{ bash = 'touch new; rm README.md' }"));
    let stdout = site.run().exits(0).stdout;
    let labels: Vec<&str> = stdout.lines().map(|line| line.split_whitespace().next().unwrap()).collect();
    assert_eq!(labels, ["run", "proof", "why", "changed", "cost", "evidence", "next"]);
    assert_has(&stdout, "2 files: README.md, new");
    let next = stdout.lines().last().unwrap().split(": ").nth(1).unwrap();
    assert_eq!(
        site.sh(&format!("{} | grep ^diff", next.replace("autopilot", "$AUTOPILOT"))),
        "diff --git a/README.md b/README.md\ndiff --git a/new b/new"
    );
    assert_has(&site.read("e2e-evidence/r1/report.md"), "- deleted README.md");
}

#[test]
fn a_call_that_fails_before_any_hook_is_logged_too() {
    let site = Site::new(&one_phase("", "")).script(&work(
        "{ tool = 'Edit', input = { file_path = 'leap.sh', old_string = 'absent', new_string = 'x' } }",
    ));
    site.run().exits(0);
    assert_eq!(
        json!(Vec::from_iter(site.log("hooks").iter().map(|line| [&line["phase"], &line["failed"]]))),
        json!([["pre", null], ["post", true]])
    );
}
