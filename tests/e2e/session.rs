//! What the agent is started with, and what reaches the model.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::site::{API_KEY, BREAK, MEND, Site, assert_has, assert_lacks, one_phase, repository, turn, work};

fn tool_names(request: &Value) -> Vec<&str> {
    request["body"]["tools"].as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap()).collect()
}

#[test]
fn the_built_in_workflow_runs_six_phases_in_one_process_on_one_session() {
    let script = std::fs::read_to_string(repository().join("fixtures/scripts/leap.toml")).unwrap();
    let site = Site::new("").script(&script).wrap_agent(r#"echo >> $SITE/launches; exec "$REAL" "$@""#);
    let outcome = site.autopilot("run 'Fix 1900' --run-id r1 --set 'test=sh test.sh' --json").exits(0);
    assert_eq!(outcome.json(), site.report());
    assert_eq!(site.report()["verified"], true);
    assert_eq!(site.attempts(), [1, 1, 2, 1, 1, 1]);
    assert_eq!(site.read("../launches"), "\n");
    let sessions: BTreeSet<String> =
        site.requests().iter().map(|request| request["session"].to_string()).collect();
    assert_eq!(Vec::from_iter(sessions), [site.phase("cleanup")["session_id"].to_string()]);
    assert_has(outcome.stderr.lines().next().unwrap(), "ANTHROPIC_API_KEY, with a budget of $20.00");
}

#[test]
fn each_request_extends_the_one_before_across_phases_retries_and_resumes() {
    fn without_cache_marks(value: &Value) -> Value {
        match value {
            Value::Object(fields) => {
                let kept = fields.iter().filter(|(key, _)| *key != "cache_control");
                kept.map(|(key, value)| match (key.as_str(), value) {
                    ("content", Value::String(text)) => {
                        (key.clone(), json!([{ "type": "text", "text": text }]))
                    }
                    _ => (key.clone(), without_cache_marks(value)),
                })
                .collect()
            }
            Value::Array(items) => items.iter().map(without_cache_marks).collect(),
            other => other.clone(),
        }
    }
    let workflow = format!("[[phase]]\nname = 'first'\nprompt = 'Look.'\n{}", one_phase("", "attempts = 2"));
    let site = Site::new(&workflow).script(&(turn("work", 1, BREAK) + &turn("work", 3, MEND)));
    site.run().exits(1);
    site.autopilot("resume").exits(0).says("first  skipped");
    assert_eq!(site.events("phase.skip")[0]["node"], "first");
    let bodies: Vec<Value> =
        site.requests().iter().map(|request| without_cache_marks(&request["body"])).collect();
    assert_eq!(bodies.len(), 6);
    for pair in bodies.windows(2) {
        assert_eq!((&pair[0]["system"], &pair[0]["tools"]), (&pair[1]["system"], &pair[1]["tools"]));
        assert!(pair[1]["messages"].as_array().unwrap().starts_with(pair[0]["messages"].as_array().unwrap()));
    }
}

#[test]
fn sessions_are_shared_fresh_or_named() {
    let phase =
        |(name, session)| format!("[[phase]]\nname = '{name}'\nprompt = 'Go.'\nsession = '{session}'\n");
    let site = Site::new(
        &[("a", "shared"), ("b", "fresh"), ("c", "review"), ("d", "shared"), ("e", "review"), ("f", "fresh")]
            .map(phase)
            .concat(),
    );
    site.run().exits(0);
    let ids: Vec<Value> = site.requests().iter().map(|request| request["session"].clone()).collect();
    let firsts: Vec<usize> = ids.iter().map(|id| ids.iter().position(|other| other == id).unwrap()).collect();
    assert_eq!(firsts, [0, 1, 2, 0, 2, 5]);
}

#[test]
fn agent_settings_reach_the_model_and_a_phase_may_change_them_in_mid_conversation() {
    let workflow = r#"
        [agent]
        model = "opus"
        effort = "low"
        append_system_prompt = "Speak like a lighthouse keeper."
        disallowed_tools = ["Edit"]
        add_dirs = ["../tmp"]
        env = { COLOUR = "teal" }
        auto_compact_window = 150000
        file_checkpointing = true
        [[phase]]
        name = "work"
        prompt = "Begin."
        [[phase]]
        name = "second"
        prompt = "Go on."
        agent = { model = "sonnet", append_system_prompt = "Speak like a clerk." }"#;
    let site = Site::new(workflow).script(&work("{ bash = 'echo $COLOUR $AUTOPILOT_RUN_ID $AUTOPILOT_LABEL_TEAM $CLAUDE_CODE_ENABLE_SDK_FILE_CHECKPOINTING > seen' }"));
    site.write("CLAUDE.md", "Tabs, never spaces.");
    site.autopilot("run --run-id r1 --label team=core").exits(0);
    assert_eq!(site.read("seen"), "teal r1 core true\n");
    let requests = site.requests();
    let (first, last) = (&requests[0]["body"], &requests[2]["body"]);
    for part in [
        "opus",
        "lighthouse keeper",
        "Tabs, never spaces.",
        r#""effort":"low""#,
        site.root.join("tmp").to_str().unwrap(),
    ] {
        assert_has(&first.to_string(), part);
    }
    assert!(first["system"].to_string().len() > 3000, "the CLI's own system prompt is kept");
    let tools = tool_names(&requests[0]);
    assert!(!tools.contains(&"Edit") && !tools.contains(&"ScheduleWakeup"), "{tools:?}");
    assert!(
        ["verdict", "check", "evidence"]
            .iter()
            .all(|name| tools.contains(&format!("mcp__autopilot__{name}").as_str()))
    );
    assert_has(last["model"].as_str().unwrap(), "sonnet");
    assert_has(&last["system"].to_string(), "like a clerk");
    assert_has(&last["messages"].to_string(), "Begin.");
}

#[test]
fn setting_sources_can_be_left_out() {
    let site = Site::new(&one_phase("agent.setting_sources = []", ""));
    site.write("CLAUDE.md", "Tabs, never spaces.");
    site.write(".claude/settings.json", r#"{"disableAllHooks": true}"#);
    site.run().exits(0);
    assert_lacks(&site.conversation(), "Tabs, never spaces.");
}

#[test]
fn a_long_system_prompt_and_a_long_goal_arrive_byte_for_byte() {
    let text = "\"quoted\" $HOME `ticks` \\ {{ braces }} é\n".repeat(8000) + "end";
    let site = Site::new(
        "agent.append_system_prompt_file = 'system.md'\n[[phase]]\nname = 'work'\nprompt = '{{ goal }}'",
    );
    site.write("system.md", &text);
    site.sh("$AUTOPILOT run --goal-file - < system.md");
    let (body, escaped) = (&site.requests()[0]["body"], json!(text).to_string());
    assert!(text.len() > 300_000);
    assert!(
        ["system", "messages"]
            .iter()
            .all(|part| body[part].to_string().contains(escaped.trim_matches('"').trim_start_matches('\\')))
    );
}

#[test]
fn a_goal_stays_text() {
    let site = Site::new("[[phase]]\nname = 'work'\nprompt = '{{ goal }}'");
    site.write("private.txt", "the contents of a file");
    site.autopilot("run '/clear @private.txt {{ run.id }}' --run-id r1").exits(0);
    assert_has(&site.conversation(), "/clear @private.txt {{ run.id }}");
    assert_lacks(&site.conversation(), "the contents of a file");
}

#[test]
fn a_plugins_command_gets_its_arguments_and_nothing_else() {
    let plugin = repository().join("fixtures/plugins/mine");
    let workflow = format!(
        "agent.plugins = [{plugin:?}]\n[[phase]]\nname = 'work'\nverdict = true\nprompt = '/mine:spec --run-id {{{{ run.id }}}}'"
    );
    let site = Site::new(&workflow).script(&work("{ verdict = 'pass' }"));
    site.run().exits(0);
    assert_has(&site.conversation(), "Write the spec for [--run-id r1].");
}

#[test]
fn a_declared_mcp_server_can_be_called() {
    let server = repository().join("fixtures/mcp/echo.sh");
    let head = format!(
        "[agent.mcp_servers.echo]\ncommand = 'sh'\nargs = [{server:?}]\nenv.WORD = '${{FROM_OUTSIDE}}'"
    );
    let site = Site::new(&one_phase(&head, "")).env("FROM_OUTSIDE", "marmalade");
    let site = site.script(&work(
        "{ tool = 'ToolSearch', input = { query = 'select:mcp__echo__word' } }, { tool = 'mcp__echo__word' }",
    ));
    site.run().exits(0);
    assert_has(&site.conversation(), "the word is marmalade");
}

#[test]
fn logins_and_tokens_work_and_the_first_line_says_who_pays() {
    let bare = || Site::new(&one_phase("", "")).without_env("ANTHROPIC_API_KEY");
    let logged_in = |site: Site| {
        let login = json!({ "accessToken": "from-a-login", "refreshToken": "r", "expiresAt": 4e12, "scopes": ["user:inference"], "subscriptionType": "max" });
        site.write("../home/.claude/.credentials.json", json!({ "claudeAiOauth": login }).to_string());
        site
    };
    for (site, billing, credential) in [
        (logged_in(bare()), "the Claude Max subscription", "Bearer from-a-login"),
        (logged_in(bare()).env("ANTHROPIC_API_KEY", API_KEY), "the API key from ANTHROPIC_API_KEY", API_KEY),
        (
            bare().env("ANTHROPIC_AUTH_TOKEN", "a-gateway-token"),
            "the token from ANTHROPIC_AUTH_TOKEN",
            "Bearer a-gateway-token",
        ),
    ] {
        assert_has(site.run().exits(0).stderr.lines().next().unwrap(), billing);
        assert_eq!(site.requests()[0]["credential"], credential);
    }
}

#[test]
fn it_works_from_inside_another_claude_code_session() {
    let inner = "[[phase]]\nname = 'inner'\nprompt = 'Go.'";
    let script = work(
        "{ bash = 'mkdir $SITE/inner && cd $SITE/inner && git init -q && $AUTOPILOT run --run-id r2 --workflow $SITE/inner.toml' }",
    ) + &turn("inner", 1, "{ bash = 'true' }");
    // The outer run stands for a person's own session, which confines nothing.
    let site = Site::new(&one_phase("policy.confine = false", ""))
        .script(&script)
        .env("AUTOPILOT", crate::site::AUTOPILOT);
    site.write("../inner.toml", inner);
    site.run().exits(0);
    assert_eq!(site.log("hooks")[1]["exit_code"], 0);
    assert_eq!(site.read("../inner/e2e-evidence/r2/hooks.jsonl").lines().count(), 2);
}

#[test]
fn nothing_that_is_inherited_turns_the_hooks_off() {
    let site =
        Site::new(&one_phase("", "")).script(&work("{ bash = 'true' }")).env("CLAUDE_CODE_SIMPLE", "1");
    site.write("../home/.claude/settings.json", r#"{"env": {"CLAUDE_CODE_SIMPLE": "1"}}"#);
    site.run().exits(0);
    assert_eq!(site.log("hooks").len(), 2);
}

#[test]
fn a_question_never_blocks_the_run() {
    let options = "[{ label = 'A', description = 'a' }, { label = 'B', description = 'b' }]";
    let ask = format!(
        "{{ tool = 'AskUserQuestion', input.questions = [{{ question = 'Which?', header = 'Pick', multiSelect = false, options = {options} }}] }}"
    );
    let site = Site::new(&one_phase("", "")).script(&work(&ask));
    site.run().exits(0);
    assert_has(&site.conversation(), "nobody is there to answer");
}

#[test]
fn the_agent_may_write_under_dot_claude() {
    let site = Site::new(&one_phase("", ""))
        .script(&work("{ write = { path = '.claude/commands/new.md', content = 'x' } }"));
    site.run().exits(0);
    assert!(site.has(".claude/commands/new.md"));
}

#[test]
fn wrong_arguments_to_a_tool_are_corrected_in_the_same_turn() {
    let call = |status| {
        format!("{{ tool = 'mcp__autopilot__verdict', input = {{ status = '{status}', summary = 's' }} }}")
    };
    let site =
        Site::new(&one_phase("", "verdict = true")).script(&work(&[call("fine"), call("PASS")].join(",")));
    site.run().exits(0);
    assert_has(&site.conversation(), "`pass`, `fail`, `blocked`");
    assert_eq!(site.attempts(), [1]);
}

#[test]
fn a_dry_run_shows_the_launch_without_secrets_and_starts_nothing() {
    let head = "policy.secrets = ['DB']\n[agent]\nmodel = 'opus'\nenv = { MODE = 'fast', DB = 'hunter2', GH_TOKEN = 'swordfish' }
        mcp_servers.docs = { url = 'http://127.0.0.1:1/', headers.Authorization = 'Bearer letmein' }";
    let site = Site::new(&one_phase(head, "")).wrap_agent("touch $SITE/started").env("CLAUDECODE", "1");
    let mut outcome = site.autopilot("run --dry-run --model haiku").exits(0);
    for shown in [
        "--model=haiku",
        "MODE=fast",
        "DB=[redacted]",
        "ANTHROPIC_API_KEY=[redacted]",
        "unset CLAUDECODE",
        site.project.to_str().unwrap(),
    ] {
        outcome = outcome.says(shown);
    }
    outcome.never_says("hunter2").never_says("swordfish").never_says("letmein").never_says(API_KEY);
    assert_eq!(
        site.autopilot("run --dry-run --json").exits(0).json()["launches"][0]["env"]["GH_TOKEN"],
        "[redacted]"
    );
    assert!(!site.has("../started") && !site.has(".git/autopilot") && !site.has("e2e-evidence"));
}

#[test]
fn each_command_starts_in_the_project() {
    let site = Site::new(&one_phase("", ""))
        .script(&work("{ bash = 'mkdir sub; cd sub' }, { write = { path = 'here', content = 'x' } }"));
    site.run().exits(0);
    assert!(site.has("here"));
}
