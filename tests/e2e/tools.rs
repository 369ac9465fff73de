//! The tools that a workflow can ask for.

use serde_json::json;

use crate::site::{API_KEY, Site, assert_has, assert_lacks, call, one_phase, tools_in, turn, work};

fn site(head: &str, steps: &[String]) -> Site {
    Site::new(&one_phase(head, "")).script(&work(&steps.join(",\n")))
}

fn said(site: &Site) -> Vec<String> {
    site.results().into_iter().map(|(failed, text)| if failed { format!("! {text}") } else { text }).collect()
}

#[test]
fn a_tool_is_offered_only_where_it_is_asked_for() {
    let more = "agent.extra_tools = ['think']\n[[phase]]\nname = 'bare'\nprompt = 'Go.'";
    let site = Site::new(&one_phase("[[tool]]\nname = 'idle'\ndescription = 'd'\nrun = 'true'", more))
        .script(&turn("bare", 1, &call("think", "thought = 'x'")));
    site.run().exits(0).says("`idle`");
    let served = |phase| {
        tools_in(&site.request_of(phase))
            .into_iter()
            .filter_map(|it| it.strip_prefix("mcp__autopilot__"))
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(
        [served("work"), served("bare")],
        ["check evidence explain think verdict", "check evidence explain verdict"]
    );
    assert!(site.results()[0].0);
}

#[test]
fn knowledge_is_found_with_path_and_line_and_follows_edits() {
    let search = |query: &str| call("knowledge_search", &format!("query = '{query}'"));
    let edit = "{ bash = 'echo Refunds take a week. > docs/new.md; rm docs/pay.md' }".to_owned();
    let head = "knowledge.folders = ['docs']\nagent.extra_tools = ['knowledge_search']";
    let site =
        site(head, &[search("how are payments retried?"), edit, search("refund payment"), search("hidden")]);
    site.run().exits(3).says("folder `docs`");
    site.write(
        "docs/pay.md",
        format!("# Intro\n\nNothing.\n\n# Retries\nA payment is retried twice, with {API_KEY}.\n"),
    );
    site.write("docs/private.md", "hidden");
    site.write(".gitignore", "private.md");
    site.sh("git add docs; git commit -qm docs");
    site.run().exits(0);
    let said = said(&site);
    assert_eq!(said[0], "docs/pay.md:5\n# Retries\nA payment is retried twice, with [redacted].");
    assert_eq!(said[2..], ["docs/new.md:1\nRefunds take a week.", "No passage has any of these words."]);
    site.sh(&format!("! grep -rq {API_KEY} .git/autopilot/trees"));
}

#[test]
fn memory_outlasts_its_run() {
    let store = |key: &str, content: &str| {
        call("memory", &format!("action = 'store', key = '{key}', content = '{content}'"))
    };
    let head = "agent.extra_tools = ['memory']";
    let site = site(
        head,
        &[store("Build", "old"), store("build", &format!("Compiling needs {API_KEY}")), store("x", "y")],
    );
    site.run().exits(0);
    let recall = |how: &str| call("memory", &format!("action = 'recall', {how}"));
    let steps = [
        recall("query = 'compile \" OR'"),
        call("memory", "action = 'forget', key = 'BUILD'"),
        recall("key = 'build'"),
        recall(""),
        store("", "z"),
    ];
    let site = site.script(&work(&steps.join(",")));
    site.autopilot("run --run-id r2 --worktree").exits(0);
    let said = said(&site);
    assert!(
        said[0].starts_with("build (from run r1, 2") && said[0].ends_with(")\nCompiling needs [redacted]"),
        "{said:?}"
    );
    assert_eq!(said[1..3], ["forgotten", "No note fits."]);
    assert!(said[3].starts_with("x (") && said[4].starts_with("! give a `key`"), "{said:?}");
}

#[test]
fn findings_reach_the_reports_as_text_and_thoughts_the_transcript() {
    let grave = call("finding", "title = '<b>Leak</b>', severity = 'HIGH', path = 'leap.sh', line = 2");
    let steps = [call("finding", "title = 'Typo'"), grave.clone(), grave, call("think", "thought = 'Hmm.'")];
    let site = site("agent.extra_tools = ['finding', 'think']", &steps);
    site.run().exits(0).says("is high: <b>Leak</b> (leap.sh:2)");
    let expected = json!({ "title": "<b>Leak</b>", "severity": "high", "detail": "", "path": "leap.sh", "line": 2, "phase": "work" });
    assert_eq!(site.report()["findings"][0], expected);
    assert_has(&site.read("e2e-evidence/r1/report.md"), r"high: \<b\>Leak");
    assert_has(&site.read("e2e-evidence/r1/report.html"), "&lt;b&gt;Leak");
    assert!(site.log("transcript").iter().any(|line| line["type"] == "thought" && line["message"] == "Hmm."));
    site.autopilot("gate").exits(0);
}

#[test]
fn github_reads_and_writes_only_if_allowed() {
    let steps = [
        call("github", "action = 'issues', query = '--web $(touch x)'"),
        call("github", "action = 'checks', number = 7"),
        call("github", "action = 'pr', number = '--web'"),
        call("github", &format!("action = 'comment_pr', number = 7, body = '@file {API_KEY}'")),
    ];
    let head = "agent.extra_tools = ['github']\ngithub.repo = 'o/r'";
    let site = site(head, &steps);
    site.program("gh", "#!/bin/sh\nprintf '[%s]' \"$@\"; cat");
    site.run().exits(0);
    let read = said(&site);
    assert!(
        read[0].starts_with("[issue][list]")
            && read[0].ends_with("[--search=--web $(touch x)][--state=all][--repo=o/r]")
    );
    assert_eq!(read[1], "[pr][checks][--json=name,state,workflow,link][7][--repo=o/r]");
    assert!(read[2].starts_with("! wrong arguments"));
    assert_eq!(read[3], "! this workflow lets the tool only read");
    assert_lacks(&site.request_of("work")["tools"].to_string(), "comment_pr");

    site.write("autopilot.toml", one_phase(&format!("{head}\ngithub.write = true"), ""));
    site.autopilot("run").exits(0);
    assert_eq!(said(&site)[3], "[pr][comment][--body-file=-][7][--repo=o/r]@file [redacted]");
}

#[test]
fn a_users_tool_gets_checked_arguments_as_data() {
    let head = r#"agent.extra_tools = ['echo', 'slow']
[[tool]]
name = 'echo'
description = 'Echoes.'
run = 'cat; echo "<$AUTOPILOT_ARG_TEXT>"; exit ${AUTOPILOT_ARG_CODE:-0}'
schema = { properties = { text = { type = 'string', maxLength = 20 }, code = { type = 'integer' } }, required = ['text'] }
[[tool]]
name = 'slow'
description = 'Hangs.'
run = 'sleep 600 & sleep 600'
timeout = '200ms'"#;
    let steps = [
        call("echo", "text = '$(touch x); \"', TEXT = 'unchecked'"),
        call("echo", "text = 'a', code = 3"),
        call("echo", "code = 'x'"),
        call("slow", ""),
    ];
    let site = site(head, &steps);
    site.run().exits(0);
    let said = said(&site);
    assert_eq!(said[0], "{\"text\":\"$(touch x); \\\"\",\"TEXT\":\"unchecked\"}\n<$(touch x); \">");
    assert!(said[1].starts_with("! exit 3\n") && said[3].starts_with("! timed out after 0.2s"), "{said:?}");
    ["`code` is not of type \"integer\"", "\"text\" is a required property"]
        .iter()
        .for_each(|it| assert_has(&said[2], it));
    assert!(!site.has("x"));
}

#[test]
fn faulty_tools_are_refused_with_their_place() {
    let head = "agent.extra_tools = ['memroy', 'knowledge_search']\n[[tool]]\nname = 'verdict'\n[[tool]]\nname = 'a'\ndescription = 'd'\nrun = 'true'\nschema = { text = 'string' }";
    let outcome =
        Site::new(&one_phase(head, "")).run().exits(2).says("`memory`?").says("[knowledge] folders");
    outcome.says("autopilot has a tool of that name").says("needs a `name`").says("under `properties`");
}
