//! It always ends: faults of the API, limits, and deadlines.

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use crate::site::{HANG, Site, assert_has, one_phase, turn, work};

/// The CLI makes no retries of its own here, so that each request is one fault.
fn faulty(limits: &str, steps: &str) -> Site {
    Site::new(&one_phase(&format!("agent.env.CLAUDE_CODE_MAX_RETRIES = '0'\n[limits]\n{limits}"), ""))
        .script(&work(steps))
}

fn waits(site: &Site) -> Vec<Value> {
    site.events("run.wait").iter().map(|wait| wait["data"]["why"].clone()).collect()
}

fn usage_limit(seconds: u64) -> String {
    let reset = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() + seconds;
    let headers =
        [("status", "rejected"), ("reset", &reset.to_string()), ("representative-claim", "five_hour")];
    let headers =
        headers.map(|(name, value)| format!("anthropic-ratelimit-unified-{name} = '{value}'")).join(", ");
    format!("{{ error = {{ status = 429, times = 1, headers = {{ {headers} }} }} }}")
}

fn subscribed(site: Site) -> Site {
    site.without_env("ANTHROPIC_API_KEY").env("CLAUDE_CODE_OAUTH_TOKEN", "a-subscription")
}

#[test]
fn overload_server_errors_rate_limits_and_dropped_streams_use_no_attempt() {
    let step = |error| format!("{{ bash = 'echo >> $SITE/steps', error = {{ {error} }} }}");
    let steps = [
        "status = 529, times = 1",
        "status = 500, times = 1",
        "status = 429, times = 1",
        "stream = 'drop', times = 2",
    ]
    .map(step);
    let site = faulty("backoff = '10ms'\nbreaker_after = 2", &steps.join(","));
    site.run().exits(0);
    assert_eq!((site.attempts(), site.read("../steps").len()), (vec![1], 4));
    assert_eq!(waits(&site), ["backoff"; 4], "progress between faults keeps the breaker closed");
    assert_eq!(site.phase("work")["history"][0]["fingerprint"], json!(null));
}

#[test]
fn the_breaker_opens_probes_and_closes() {
    let site = faulty("backoff = '10ms'\nprobe_after = '50ms'", "{ error = { status = 500, times = 6 } }");
    site.run().exits(0);
    assert_eq!(waits(&site), ["backoff", "backoff", "backoff", "backoff", "breaker_open", "breaker_open"]);
}

#[test]
fn an_outage_that_outlasts_max_wait_is_an_error_that_can_be_resumed() {
    let site = faulty("backoff = '10ms'\nmax_wait = '1s'", "{ error.status = 503 }");
    site.run().exits(7).says("AGENT_UNAVAILABLE").says("503");
    let site = site.script("");
    site.run().exits(0);
    assert_eq!(site.attempts(), [1]);
}

#[test]
fn a_stream_that_stalls_each_time_ends_in_an_error() {
    let site = faulty("idle_timeout = '2s'\nbackoff = '10ms'\nmax_wait = '1s'", "{ error.stream = 'stall' }");
    site.run().exits(7).says("nothing for 2s").says("AGENT_UNAVAILABLE");
}

#[test]
fn a_slow_tool_is_not_silence() {
    let site = faulty("idle_timeout = '3s'", "{ bash = 'sleep 4' }");
    site.run().exits(0);
    assert_eq!(site.events("turn.fault").len(), 0);
}

#[test]
fn a_bad_key_ends_the_run_after_three_requests_whatever_the_settings_say() {
    for settings in ["{}", r#"{"env": {"CLAUDE_CODE_MAX_RETRIES": "10"}}"#] {
        let site = Site::new(&one_phase("", "")).script(&work("{ error.status = 401 }"));
        site.write(".claude/settings.json", settings);
        site.run().exits(7).says("error (AUTHENTICATION)").says("key (ANTHROPIC_API_KEY");
        assert_eq!(site.requests().len(), 3);
    }
}

#[test]
fn no_credit_and_an_unknown_model_end_the_run_at_once() {
    let poor = "{ error = { status = 400, message = 'Your credit balance is too low to access the Anthropic API.' } }";
    faulty("", poor).run().exits(7).says("NO_CREDIT").says("add credit");
    let site = faulty("", "{ error.status = 404 }");
    site.run().exits(7).says("UNKNOWN_MODEL");
    assert!(
        site.requests().iter().all(|request| request["body"]["model"] == site.requests()[0]["body"]["model"])
    );
}

#[test]
fn a_fault_that_waiting_cannot_cure_ends_the_run_at_once_and_keeps_the_conversation() {
    let code = |code: &str| format!("fields.details.error_code = '{code}'");
    for (error, reason, cure) in [
        (
            "status = 400, message = 'You have reached your specified API usage limits.'".to_owned(),
            "SPEND_LIMIT",
            "raise",
        ),
        (format!("status = 429, {}", code("enforced_spend_limit_reached")), "SPEND_LIMIT", "raise"),
        (format!("status = 429, {}", code("credits_required")), "NO_CREDIT", "add credit"),
        (format!("status = 403, {}", code("account_on_hold")), "ACCOUNT_BLOCKED", "what the account needs"),
    ] {
        let site = faulty("", &format!("{{ bash = 'echo parrot' }}, {{ error = {{ {error} }} }}"));
        site.run().exits(7).says(reason).says(cure).never_says("new session");
        assert_eq!(waits(&site).len(), 0, "{error}");
        let site = site.script("");
        site.autopilot("resume").exits(0);
        assert_has(&site.conversation(), "echo parrot");
    }
}

#[test]
fn missing_cloud_credentials_are_not_waited_for() {
    let site = faulty("", "").without_env("ANTHROPIC_API_KEY").env("AWS_EC2_METADATA_DISABLED", "true");
    let bedrock =
        "CLAUDE_CODE_USE_BEDROCK=1 AWS_REGION=us-east-1 ANTHROPIC_BEDROCK_BASE_URL=$ANTHROPIC_BASE_URL";
    let outcome = site.spawn_sh(&format!("{bedrock} $AUTOPILOT run --run-id r1")).wait();
    outcome.exits(7).says("CLOUD_CREDENTIALS").says("aws sso login");
    assert_eq!(waits(&site).len(), 0);
}

#[test]
fn a_refused_request_goes_to_another_model_and_the_change_is_reported() {
    let site = faulty("", "{ bash = 'touch done', error = { stream = 'refusal', times = 2 } }");
    site.run().exits(0).says("model changed");
    assert_eq!((site.attempts(), site.has("done")), (vec![1], true));
}

#[test]
fn a_codex_usage_limit_parks_the_run_until_it_resets() {
    let reset = (chrono::Utc::now().timestamp() / 60 + 120) * 60;
    let error = format!(
        "{{ error = {{ status = 429, fields = {{ type = 'usage_limit_reached', resets_at = {reset} }} }} }}"
    );
    let site = Site::new(&one_phase("agent.backend = 'codex'\nlimits.max_wait = '1h'", ""));
    let site = site.script(&work(&error)).with_others();
    site.run().exits(6).says("waiting (USAGE_LIMIT)").says("resets at").never_says("credit");
}

#[test]
fn a_turn_that_fails_with_no_tool_call_says_so_to_the_agent_and_to_the_user() {
    let talk =
        Vec::from_iter((1..=3).map(|attempt| turn("work", attempt, "{ say = 'The file would say hello.' }")));
    let site = Site::new(&one_phase("", "[[phase.check]]\nrun = 'test -e hello'")).script(&talk.concat());
    site.run().says("the agent called no tool").says("see that its model can use tools");
    assert_has(site.prompts().last().unwrap(), "Call your tools");
}

#[test]
fn a_users_hook_that_blocks_a_call_or_ends_the_turn_has_its_reason_shown() {
    let with_hook = |command: &str| {
        let site = Site::new(&one_phase("", "attempts = 1")).script(&work("{ bash = 'touch done' }"));
        let hooks = json!({ "PreToolUse": [{ "hooks": [{ "type": "command", "command": command }] }] });
        site.write(".claude/settings.json", json!({ "hooks": hooks }).to_string());
        site.run()
    };
    with_hook("echo Not on Fridays >&2; exit 2").says("one of your hooks blocks it").says("Not on Fridays");
    with_hook(r#"echo '{"continue": false, "stopReason": "The build is frozen"}'"#)
        .says("The build is frozen");
}

#[test]
fn a_usage_limit_is_waited_out() {
    let site = subscribed(faulty("", &usage_limit(3)));
    site.run().exits(0).says("usage limit");
    assert_eq!(json!([site.attempts(), waits(&site)]), json!([[1], ["usage_limit"]]));
}

#[test]
fn a_usage_limit_past_max_wait_parks_the_run() {
    let site = subscribed(faulty("max_wait = '1h'", &usage_limit(7200)));
    site.run().exits(6).says("waiting (USAGE_LIMIT)").says("resets at");
    site.autopilot("resume").exits(0);
    assert_eq!(site.attempts(), [1]);
}

fn too_long(times: &str) -> Site {
    let workflow = format!("[[phase]]\nname = 'spec'\nprompt = 'Specify.'\n{}", one_phase("", ""));
    let error = format!(
        "{{ error = {{ status = 400, message = 'prompt is too long: 300000 tokens > 200000 maximum'{times} }} }}"
    );
    Site::new(&workflow).script(&(turn("spec", 1, "{ bash = 'true' }") + &work(&error)))
}

#[test]
fn a_full_context_is_compacted_and_else_left_for_a_briefed_session() {
    let site = too_long(", times = 2");
    site.run().exits(0).says("compacted").never_says("new session");
    assert_eq!(site.attempts(), [1, 1]);

    let site = too_long("");
    site.run().exits(7).says("new session").says("CONTEXT_FULL");
    assert_has(site.prompts().last().unwrap(), "You are taking over");
}

#[test]
fn a_conversation_that_the_api_refuses_is_left_once() {
    faulty("", "{ error = { status = 400, times = 1 } }").run().exits(0);
    faulty("", "{ error.status = 400 }").run().exits(7).says("new session").says("REQUEST_REFUSED");
}

#[test]
fn a_fallback_model_is_opt_in_and_reported() {
    let overloaded = work("{ error = { status = 529, times = 3 } }");
    let last_model = |site: &Site| site.requests().last().unwrap()["body"]["model"].to_string();
    let site = Site::new(&one_phase("agent = { model = 'opus', fallback_model = 'sonnet' }", ""))
        .script(&overloaded);
    site.run().exits(0).says("from claude-opus");
    assert_has(&last_model(&site), "sonnet");
    assert_has(&site.report()["warnings"].to_string(), "sonnet");

    let site = Site::new(&one_phase("agent.model = 'opus'\nlimits.backoff = '10ms'", "")).script(&overloaded);
    site.run().exits(0).never_says("model changed");
    assert_has(&last_model(&site), "opus");
}

#[test]
fn a_phases_timeout_fails_the_attempt() {
    let site = Site::new(&one_phase("", "timeout = '2s'\nattempts = 1")).script(&work(HANG));
    site.run().exits(1).says("limit of 2s");
    Site::new("[[phase]]\nname = 'work'\nrun = 'sleep 600'\ntimeout = '200ms'\nattempts = 1")
        .run()
        .exits(1)
        .says("after 0.2s");
}

#[test]
fn the_runs_timeout_ends_it_and_starts_again_on_resume() {
    let site =
        Site::new("limits.timeout = '3s'\n[[phase]]\nname = 'work'\nrun = 'test -e $SITE/go || sleep 600'");
    site.run().exits(5).says("over_budget (TIME_LIMIT)");
    site.touch("go");
    site.autopilot("resume").exits(0);
    assert_eq!(site.attempts(), [1]);
}

#[test]
fn a_death_long_after_a_blip_is_a_new_outage() {
    let steps = "{ bash = 'sleep 1.5', error = { status = 529, times = 1 } }, { bash = 'test -e $SITE/died || { touch $SITE/died; kill -9 $(cat $SITE/agent); }' }";
    let site = faulty("backoff = '10ms'\nmax_wait = '1s'", steps)
        .wrap_agent(r#"echo $$ > $SITE/agent; exec "$REAL" "$@""#);
    site.run().exits(0).says("signal 9");
}
