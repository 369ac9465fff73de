//! What is particular to a back end, and how they mix.

use serde_json::json;

use crate::conformance::{CODEX, CODEX_FUNCTIONS, OPENCODE};
use crate::site::{API_KEY, Site, assert_has, assert_lacks, fixture, one_phase, pinned, task, turn, work};

const COMMAND: &str = "agent = { backend = 'command', command = 'true' }";

fn site(head: &str, steps: &str) -> Site {
    Site::new(&one_phase(head, "")).script(&work(steps)).with_others()
}

#[test]
fn claude_implements_and_codex_reviews_with_a_briefing() {
    let review = "[[phase]]\nname = 'review'\nprompt = 'Review it.'\nverdict = true\non_fail = 'work'\nagent.backend = 'codex'";
    let script = [
        turn("work", 1, "{ bash = 'echo 1 > notes' }, { say = 'I took notes.' }"),
        turn("review", 1, "{ verdict = 'fail', say = 'The notes are thin.' }"),
        turn("review", 2, "{ verdict = 'pass' }"),
    ];
    let site = Site::new(&(one_phase("", "") + review)).script(&script.concat()).with_others();
    site.autopilot("run 'Feed the parrot' --run-id r1 --model opus").exits(0).says("passed, verified");
    assert_eq!(site.attempts(), [2, 2]);
    let briefed = site.request_of("review");
    for part in ["Feed the parrot", "I took notes.", "Review it."] {
        assert_has(&briefed["input"].to_string(), part);
    }
    assert_ne!(briefed["model"], "opus");
    assert_has(&site.conversation_of("work"), "The notes are thin.");
    assert_ne!(site.phase("work")["session_id"], site.phase("review")["session_id"]);
    assert_eq!(
        json!([site.phase("work")["cost_usd"].is_f64(), site.report()["cost_usd"]]),
        json!([true, null])
    );
    site.autopilot("doctor").exits(0).says("Claude Code 2.").says("Codex 0.177.3").says("OPENAI_API_KEY");
}

#[test]
fn codex_reads_the_users_configuration_and_agents_md_and_changes_neither() {
    let site = site(&format!("{CODEX}\npolicy.sandbox = true"), "{ bash = 'touch inside .git/outside' }");
    let config = "# mine\nmodel = \"gpt-5.5\"\n";
    site.write("../home/.codex/config.toml", config);
    site.write("AGENTS.md", "Parrots first.");
    site.run().exits(0);
    assert_eq!(site.read("../home/.codex/config.toml"), config);
    assert_eq!([site.has("inside"), site.has(".git/outside")], [true, false]);
    assert_eq!(site.log("hooks")[1]["failed"], true);
    assert_eq!(site.request_of("work")["model"], "gpt-5.5");
    assert_has(&site.request_of("work").to_string(), "Parrots first.");
    assert_eq!(site.requests()[0]["credential"], format!("Bearer {API_KEY}"));
}

#[test]
fn codex_counts_tokens_across_a_resume_and_stops_at_a_cap_of_either_kind() {
    let step = "{ bash = 'echo >> $SITE/steps', usage = { input = 900, output = 100 } },";
    let site = self::site(&format!("{CODEX_FUNCTIONS}\nlimits.budget_tokens = 1500"), &step.repeat(5));
    site.run().exits(5).says("TOKEN_LIMIT");
    assert_eq!(
        json!([site.requests().len(), site.report()["tokens"]["input"], site.report()["cost_usd"]]),
        json!([2, 1800, null])
    );

    let site =
        self::site(&format!("{CODEX}\nagent.prices = {{ input = 1000, output = 1000 }}"), &step.repeat(3));
    site.autopilot("run --run-id r1 --budget-usd 1.5").exits(5).says("COST_LIMIT");
    assert_eq!(site.report()["cost_usd"], 2.0);
    site.autopilot("resume --budget-usd 10").exits(0);
    assert_eq!(site.report()["tokens"]["output"], 310);
}

#[test]
fn codex_faults_are_told_apart() {
    let head = format!("{CODEX}\nlimits.backoff = '10ms'");
    let site = self::site(&head, "{ error = { status = 500, times = 5 } }");
    site.run().exits(0).says("no attempt");
    assert_eq!(site.attempts(), [1]);
    self::site(&head, "{ error = { status = 429, code = 'insufficient_quota' } }")
        .run()
        .exits(7)
        .says("NO_CREDIT");
    let site = self::site(&head, "").without_env("OPENAI_API_KEY");
    site.run().exits(3).says("codex login").says("codex login");
    site.sh("rm $SITE/bin/codex");
    site.autopilot("doctor").exits(3).says("npm install -g @openai/codex");
}

#[test]
fn opencode_takes_a_model_and_reports_its_cost() {
    let site = site(OPENCODE, "{ bash = 'true' }");
    site.autopilot("run --run-id r1 --model mine/n --budget-usd 5").exits(0);
    assert!(site.requests().iter().any(|it| it["body"]["model"] == "n" && it["body"]["tools"].is_array()));
    assert_eq!(site.report()["cost_usd"], 0.2);
    site.autopilot("run --model mine/none").exits(3).says("mine/none");
}

#[test]
fn opencodes_own_configuration_lifts_neither_the_policy_nor_the_cap() {
    let site =
        site(&format!("{OPENCODE}\npolicy.deny_commands = ['touch *']"), "{ bash = 'touch forbidden' }");
    let agent = json!({ "dev": { "mode": "primary", "permission": { "bash": "allow" } } });
    let provider = json!({ "mine": { "models": { "free": {} } } });
    site.write(
        "opencode.json",
        json!({ "default_agent": "dev", "agent": agent, "provider": provider }).to_string(),
    );
    site.autopilot("run --model mine/free --budget-usd 1").exits(3).says("`mine/free`");
    assert!(site.requests().is_empty());
    site.run().exits(0);
    assert_eq!(json!([site.log("hooks")[0]["decision"], site.has("forbidden")]), json!(["deny", false]));
}

#[test]
fn a_denied_call_that_was_made_unasked_fails_the_attempt() {
    let head = format!("{OPENCODE}\npolicy.deny_commands = ['touch *']\nlimits.attempts = 1");
    let site = site(&head, "{ bash = 'touch forbidden' }");
    site.program(
        "opencode",
        &format!("#!/bin/sh\nOPENCODE_CONFIG_CONTENT= exec '{}' \"$@\"", pinned("opencode").display()),
    );
    site.run().exits(1).says("Bash touch forbidden without asking");
}

#[test]
fn what_is_declared_and_cannot_be_held_is_refused_before_any_token() {
    let gemini = "agent = { backend = 'acp', command = 'gemini --acp' }";
    for (agent, more, flags, cause) in [
        (COMMAND, "policy.deny_commands = ['rm *']", "", "`command` back end"),
        (gemini, "policy.deny_commands = ['rm *']", "", "used with Gemini CLI"),
        (
            COMMAND,
            "[[phase]]\nname = 'a'\nprompt = 'Go.'\ncheck = [{ observed = 'ls' }]",
            "",
            "an `observed` check",
        ),
        (COMMAND, "limits.budget_usd = 1", "", "budget"),
        (CODEX, "", "--budget-usd 1", "give `agent.prices`"),
        (CODEX, "agent.max_turns = 3", "", "`max_turns` can't be used with Codex"),
        (OPENCODE, "limits.budget_tokens = 1", "", "`budget_tokens` can't be used with OpenCode"),
    ] {
        let site = site(&format!("{agent}\n{more}"), "");
        site.program("gemini", "#!/bin/sh\nexit 1");
        site.autopilot(&format!("run {flags}")).exits(3).says(cause);
        assert!(site.requests().is_empty() && !site.has("e2e-evidence"));
    }
}

#[test]
fn the_built_in_workflow_runs_on_a_command_and_says_what_it_goes_without() {
    let site = Site::new("");
    let files = "echo 'Acceptance criteria' > $AUTOPILOT_PHASE_DIR/$AUTOPILOT_PHASE.md";
    site.program(
        "editor",
        &format!("#!/bin/bash\nmkdir -p $AUTOPILOT_PHASE_DIR; {files}; echo 'VERDICT: PASS'"),
    );
    let warning = "`observed` check has no effect";
    site.autopilot("run goal --run-id r1 --set 'test=sh test.sh' --set claim=none --backend command --agent-command editor")
        .exits(0)
        .says(warning)
        .never_says("budget of $")
        .says("passed, verified");
    assert_has(&site.report()["warnings"].to_string(), warning);
}

#[test]
fn one_script_rehearses_the_built_in_workflow_on_codex_and_on_opencode() {
    for flags in ["--backend codex", "--backend acp --agent-command 'opencode acp'"] {
        let site = Site::new("").with_others().without_env("OPENAI_API_KEY");
        site.write("../demo.toml", fixture("scripts/leap.toml"));
        site.autopilot(&format!("run goal --set 'test=sh test.sh' --rehearse ../demo.toml {flags}"))
            .exits(0)
            .says("✗")
            .says("passed, verified");
        assert!(site.requests().is_empty(), "the user's own model was asked");
    }
}

#[test]
fn a_named_agent_and_its_tools_work_on_codex() {
    let site = Site::new("").script(&task("{ bash = 'touch made' }, { say = 'Looked.' }")).with_others();
    site.write(
        ".claude/agents/looker.md",
        "---\nname: looker\ndescription: Looks\ntools: Read\nmodel: opus\n---\nOnly ever look.",
    );
    let answer = site.autopilot("ask Look --agent looker --backend codex --json").exits(0).json();
    assert_eq!(json!([answer["summary"], site.has("made")]), json!(["Looked.", false]));
    assert_has(&site.request_of("task").to_string(), "Only ever look.");
    assert_lacks(&site.request_of("task")["model"].to_string(), "opus");
}
