//! Phases that run as named agents.

use serde_json::{Value, json};

use crate::site::{Site, assert_has, assert_lacks, one_phase, real_claude, tools_in, turn, work};

const OWN: [&str; 4] = [
    "mcp__autopilot__check",
    "mcp__autopilot__evidence",
    "mcp__autopilot__explain",
    "mcp__autopilot__verdict",
];

fn agent(name: &str, more: &str, prompt: &str) -> String {
    format!("---\nname: {name}\ndescription: Use when: asked.\n{more}\n---\n{prompt}\n")
}

fn system(request: &Value) -> String {
    request["system"].to_string()
}

#[test]
fn an_agents_prompt_is_added_and_its_model_and_tools_apply() {
    let plain = Site::new(&one_phase("agent.model = 'haiku'", ""));
    plain.run().exits(0);
    let site = Site::new(&one_phase("agent.model = 'opus'", "agent.name = 'skeptic'")).script(&work(
        "{ bash = 'git status --short' }, { bash = 'git status; touch made' }, { write = { path = 'made', content = '' } }",
    ));
    let file = "\u{feff}---\nname: Skeptic\ndescription: Use when: in doubt.\\n<example>\nuser: \"hm\"\n</example>\ntools: read, Bash(git status:*)\nmodel: Haiku\n---\n\nDoubt everything twice.";
    site.write(".claude/agents/skeptic.md", file.replace('\n', "\r\n"));
    site.run().exits(0).says("as skeptic (project)");

    let request = site.request_of("work");
    assert_has(&system(&request), "Doubt everything twice.");
    let last = |request: &Value| {
        request["system"].as_array().unwrap().last().unwrap()["text"].as_str().unwrap().to_owned()
    };
    assert_has(&last(&request), &last(&plain.request_of("work"))[..1500]);
    assert_has(request["model"].as_str().unwrap(), "haiku");
    assert_eq!(tools_in(&request), [&["Bash", "Read"][..], &OWN].concat());
    let results = site.results();
    assert_eq!(Vec::from_iter(results.iter().map(|(failed, _)| *failed)), [false, true, true]);
    assert_has(&results[1].1, "Read, Bash(git status:*)");
    assert!(!site.has("made"));
}

#[test]
fn a_name_is_looked_for_in_order() {
    let site = Site::new("");
    let places = [
        ("../central/agents/tester.md", "agent_root"),
        (".claude/agents/tester.md", "project"),
        ("../home/.claude/agents/tester.md", "user"),
        ("../market/kit/agents/tester.md", "plugin"),
    ];
    places.iter().for_each(|(path, source)| site.write(path, agent("tester", "", source)));
    site.write("../market/kit/.claude-plugin/plugin.json", r#"{"name": "kit", "version": "1.0.0"}"#);
    let market = json!({ "name": "market", "owner": { "name": "test" }, "plugins": [{ "name": "kit", "source": "./kit" }] });
    site.write("../market/.claude-plugin/marketplace.json", market.to_string());
    let claude = real_claude().display().to_string();
    site.sh(&format!("'{claude}' plugin marketplace add ../market && '{claude}' plugin install kit@market"));
    site.write("autopilot.toml", one_phase("agents.tester.prompt = 'workflow'\nagent.name = 'tester'", ""));

    let shown = || site.autopilot("agents show tester --json --agent-root ../central").exits(0).json();
    assert_eq!(
        (&shown()["prompt"], shown()["passed_over"].as_array().unwrap().len()),
        (&json!("workflow"), 4)
    );
    site.write("autopilot.toml", one_phase("agent.name = 'tester'", ""));
    for (number, (path, source)) in places.into_iter().enumerate() {
        assert_eq!([&shown()["source"], &shown()["prompt"]], [source, source]);
        if number % 3 == 0 {
            site.autopilot("run --agent-root ../central").exits(0).says(&format!("tester ({source})"));
        }
        site.sh(&format!("rm {path}"));
    }
    site.write("../home/.claude/settings.json", r#"{"enabledPlugins": {"kit@market": false}}"#);
    assert_eq!(shown()["source"], "built_in");
}

#[test]
fn the_list_says_why_a_file_is_passed_over_and_a_run_does_not_stand_in_for_it() {
    let site = Site::new(&one_phase("agent.name = 'tester'", ""));
    site.write(".claude/agents/tester.md", "---\nname: tester\nThe fence is missing.");
    site.write(".claude/agents/README.md", "About our agents.");
    site.write(".claude/agents/bare.md", "# Bare\n\nIt has no \x1b[2Jfront matter.");
    let listed = site.autopilot("agents list").exits(0).never_says("\x1b");
    let listed = listed.says("project .claude/agents/bare.md").says("It has no front matter.");
    let listed = listed.says(".claude/agents/README.md:");
    listed.says(".claude/agents/tester.md:");
    for command in ["run", "lint", "doctor"] {
        site.autopilot(command).exits(3).says("agent `tester`");
    }
    site.autopilot("run --agent-root gone").exits(3).says("--agent-root");
    assert!(site.requests().is_empty() && !site.has("e2e-evidence"));
}

#[test]
fn a_conversation_passes_between_agents_and_cost_is_summed_for_each() {
    let phase =
        |name, agent| format!("[[phase]]\nname = '{name}'\nprompt = 'Now {name}.'\nagent = {{ {agent} }}\n");
    let phases = [
        phase("plan", "name = 'architect'"),
        phase("build", "name = 'implementer', model = 'opus'"),
        phase("rethink", "name = 'architect'"),
        phase("plain", ""),
    ];
    let site = Site::new(&format!("agents.architect.model = 'haiku'\n{}", phases.concat())).script(&turn(
        "plan",
        1,
        "{ say = 'The plan is blue.' }",
    ));
    site.run().exits(0).says("agents   architect $");
    let (plan, build, plain) = (site.request_of("plan"), site.request_of("build"), site.request_of("plain"));
    assert_has(&build["messages"].to_string(), "The plan is blue.");
    assert_has(&system(&build), "You make one change");
    [&build, &plain].iter().for_each(|it| assert_lacks(&system(it), "You decide how a change"));
    assert!(plan["model"].to_string().contains("haiku") && build["model"].to_string().contains("opus"));
    let fresh = Site::new(&one_phase("", ""));
    fresh.run().exits(0);
    assert_eq!(plain["model"], fresh.request_of("work")["model"]);
    assert!(!tools_in(&plan).contains(&"Edit") && tools_in(&build).contains(&"Edit"));

    let (report, cost) = (site.report(), |name| site.phase(name)["cost_usd"].as_f64().unwrap());
    let of = |agent: &str| report["agents"][agent]["cost_usd"].as_f64().unwrap();
    assert!((of("architect") - cost("plan") - cost("rethink")).abs() < 1e-12 && of("architect") > 0.0);
    assert_eq!((of("implementer"), of("default")), (cost("build"), cost("plain")));
    assert_eq!(site.phase("plan")["session_id"], site.phase("plain")["session_id"]);
    assert_has(&site.read("e2e-evidence/r1/report.html"), "as implementer");
}

#[test]
fn definitions_are_subagents_each_with_its_own_tools() {
    let delegate = |kind| {
        format!(
            "{{ tool = 'Agent', input = {{ description = 'd', prompt = 'Job of {kind}', subagent_type = '{kind}' }} }}"
        )
    };
    let job =
        |kind| format!("[[turn]]\nsubagent = 'Job of {kind}'\nsteps = [{{ bash = 'touch by-{kind}' }}]\n");
    let kinds = ["implementer", "code-reviewer", "inline", "unyaml"];
    let script = work(&format!("{}, {{ bash = 'touch by-lead' }}", kinds.map(delegate).join(",")))
        + &kinds.map(job).concat();
    let site = Site::new(&one_phase("agent.name = 'orchestrator'\nagents.inline.prompt = 'Be inline.'", ""))
        .script(&script);
    site.write(".claude/agents/x.md", agent("unyaml", "<example>\nuser: \"a\"\n</example>", "Be odd."));
    site.run().exits(0);
    assert_eq!(site.sh("ls by-*"), "by-implementer\nby-inline\nby-unyaml");
    let systems: String = site.requests().iter().map(|request| system(&request["body"])).collect();
    ["Be inline.", "Be odd.", "You make one change"].iter().for_each(|prompt| assert_has(&systems, prompt));
    assert_eq!(
        Vec::from_iter(site.report()["subagents"].as_array().unwrap().iter().map(|it| it["agent"].clone())),
        kinds
    );
}

#[test]
fn a_run_keeps_its_agents_as_they_were_until_it_is_reloaded() {
    let site = Site::new(&one_phase("agent.name = 'judge'", ""))
        .script(&work("{ bash = 'echo Be lenient. > .claude/agents/judge.md' }"));
    site.write(".claude/agents/judge.md", "Be strict.");
    site.run().exits(0);
    let last = || system(&site.requests().pop().unwrap()["body"]);
    site.autopilot("resume --from work").exits(0);
    assert_has(&last(), "Be strict.");
    site.autopilot("resume --from work --reload").exits(0);
    assert_has(&last(), "Be lenient.");
}

#[test]
fn what_an_agent_cannot_do_is_told_before_any_token() {
    let site = Site::new(&one_phase("agent.name = 'architect'", "[[phase.check]]\nobserved = 'sh test.sh'"));
    site.run().exits(3).says("`observed` check for `sh test.sh`");
    site.write("autopilot.toml", one_phase("agent.skills = ['nowhere']", ""));
    site.run().exits(3).says("`nowhere`");
    site.write("autopilot.toml", one_phase("agent.tools = ['Raed']\nagent.toolset = 'x'", ""));
    site.run().exits(2).says("`Read`?").says("toolset `x`");
    site.write("autopilot.toml", one_phase("agent.name = 'a'", ""));
    site.write(
        ".claude/agents/a.md",
        agent("a", "tools: docker, mcp__autopilot__memroy\nhooks:\n  Stop: []", "P"),
    );
    site.autopilot("lint")
        .exits(0)
        .says("`hooks`")
        .says("`docker`")
        .says("not given `mcp__autopilot__memroy`");
    assert!(site.requests().is_empty());
}

#[test]
fn a_subagent_keeps_its_limits_and_its_hooks_however_it_is_found() {
    let kinds = ["My Reviewer", "unlisted", "hooked"];
    let delegate = |kind| {
        format!(
            "{{ tool = 'Agent', input = {{ description = 'd', prompt = 'Job', subagent_type = '{kind}' }} }}"
        )
    };
    let script = work(&kinds.map(delegate).join(","))
        + "[[turn]]\nsubagent = 'Job'\nsteps = [{ bash = 'touch made' }]";
    let site = Site::new(&one_phase("agent.subagents = ['my-reviewer', 'hooked']", "")).script(&script);
    let narrow = "tools: Bash(git diff *)\nmemory: project";
    site.write(".claude/agents/a.md", agent("My Reviewer", narrow, "P"));
    site.write(".claude/agents/b.md", agent("unlisted", narrow, "P"));
    let hooks = "hooks:\n  PreToolUse:\n    - matcher: Bash\n      hooks: [{ type: command, command: 'echo no >&2; exit 2' }]";
    site.write("../central/hooked.md", agent("hooked", hooks, "P"));
    site.autopilot("run --run-id r1 --agent-root ../central").exits(0);
    assert_eq!((site.report()["subagents"].as_array().unwrap().len(), site.has("made")), (3, false));
}
