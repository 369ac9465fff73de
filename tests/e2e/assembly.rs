//! Agents that are assembled from what is installed.

use serde_json::json;

use crate::site::{Site, assert_has, assert_lacks, call, one_phase, repository, tools_in, work};

const PROBLEM: &str = "the postgres query for {{ orders }} is slow; explain its plan";

fn site(workflow: &str) -> Site {
    let site = Site::new(workflow);
    let page =
        |about: &str, more: &str| format!("---\ndescription: {about}\n{more}\n---\nThe body of: {about}\n");
    site.write(
        ".claude/agents/dba.md",
        page("Use when: a Postgres query is slow.", "tools: Read, Bash, docker\nmodel: haiku"),
    );
    site.write(".claude/agents/stylist.md", page("Tidies stylesheets.", ""));
    site.write("../home/.claude/skills/query-plan/SKILL.md", page("Explain the plan of a query.", ""));
    site.write(".claude/skills/origami/SKILL.md", page("Folds paper.", ""));
    site.write(".claude/commands/deploy.md", page("Ships to production.", ""));
    let server = json!({ "command": "bash", "args": [repository().join("fixtures/mcp/echo.sh"), "hunter2"] });
    site.write(
        "../home/.claude.json",
        json!({ "mcpServers": { "postgres": server, "figma": server } }).to_string(),
    );
    site
}

#[test]
fn the_same_input_gives_the_same_bytes_and_names_only_what_was_chosen() {
    let (one, other) = (site(""), site(""));
    for flags in ["", "--json", "--format workflow"] {
        let [a, b] = [&one, &other]
            .map(|site| site.autopilot(&format!("agents assemble '{PROBLEM}' {flags}")).exits(0).all());
        assert_eq!(a, b);
        ["stylist", "origami", "deploy", "figma", "debugger", "hunter2"]
            .iter()
            .for_each(|name| assert_lacks(&a, name));
    }
    let json = one.autopilot(&format!("agents assemble '{PROBLEM}' --json")).json();
    assert_eq!(json["agent"]["tools"], json!(["Read", "Bash", "Skill", "mcp__postgres"]));
    assert_eq!(json["agent"]["skills"], json!(["query-plan"]));
    let explained = one.autopilot(&format!("agents assemble '{PROBLEM}' --explain --pin deploy")).exits(0);
    explained.says("command:deploy").says("pinned").says("threshold");
    one.write("autopilot.toml", "agent = { tools = ['Read'], disallowed_tools = ['Bash(rm *)'] }");
    let bound = one.autopilot("agents assemble 'fetch a website url' --json").json()["agent"].clone();
    assert_eq!(json!([bound["tools"], bound["disallowed_tools"]]), json!([["Read"], ["Bash(rm *)"]]));
    assert!(one.requests().is_empty());
}

#[test]
fn what_is_rendered_runs_as_it_stands() {
    let tool = "[[tool]]\nname = 'stats'\ndescription = 'Counts rows.'\nrun = 'echo 42'\nschema.properties.any = {}\n";
    let site = site(tool).script(&work(&call("stats", "")));
    site.write("Makefile", "test:\n\tsh test.sh\n");
    site.sh(&format!("$AUTOPILOT agents assemble '{PROBLEM}' --pin stats --format workflow > ../made.toml"));
    site.sh(&format!("$AUTOPILOT agents assemble '{PROBLEM}' > ../made.md; mv ../made.md .claude/agents"));
    site.autopilot("run --workflow ../made.toml").exits(0).says("passed, verified");
    assert_has(&site.conversation(), PROBLEM);
    assert_eq!(site.results(), [(false, "42".into())]);
    site.autopilot("ask Go. --agent assembled-dba").exits(0);
    assert_has(&site.request_of("task")["system"].to_string(), "The skill `query-plan`");
}

#[test]
fn a_phase_runs_as_an_agent_that_is_assembled_for_its_goal() {
    let steps = ["postgres", "figma"]
        .map(|server| format!("{{ tool = 'mcp__{server}__word', input = {{ text = 'hi' }} }}"));
    let load = "{ tool = 'ToolSearch', input = { query = 'select:mcp__postgres__word,mcp__figma__word' } }";
    let site = site(&one_phase("agent.assemble = '{{ goal }}'", ""))
        .script(&work(&format!("{load}, {}", steps.join(","))));
    site.autopilot("run --run-id r1").exits(2).says("--goal-file");
    site.autopilot(&format!("run '{PROBLEM}' --run-id r1")).exits(0).says("as assembled-dba (assembled)");
    let request = site.request_of("work");
    assert_has(&request["system"].to_string(), "The body of: Use when");
    assert!(request["model"].to_string().contains("haiku") && !tools_in(&request).contains(&"Edit"));
    assert_has(&request["messages"].to_string(), "query-plan");
    assert_lacks(&request.to_string(), "origami");
    let results = site.results();
    assert!(!results[1].0 && results[2].1.contains("only these tools"), "{results:?}");
}
