//! What comes with a subscription: tools that act on the user's account, and paid overage.

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::json;

use crate::site::{Site, assert_has, assert_lacks, one_phase, work};

fn subscribed(head: &str, script: &str) -> Site {
    let site = Site::new(&one_phase(head, "")).script(script).without_env("ANTHROPIC_API_KEY");
    let scopes = ["user:inference", "user:profile", "user:mcp_servers", "user:sessions:claude_code"];
    let login = json!({ "accessToken": "from-a-login", "refreshToken": "r", "expiresAt": 4e12, "scopes": scopes, "subscriptionType": "max" });
    site.write("../home/.claude/.credentials.json", json!({ "claudeAiOauth": login }).to_string());
    site
}

fn in_seconds(seconds: u64) -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() + seconds
}

/// Two steps that each add a line to `times`. The response of the first is paid for as overage until `reset`.
fn moving_into_overage(reset: u64) -> String {
    let headers = [
        ("status", "rejected"),
        ("reset", &reset.to_string()),
        ("representative-claim", "five_hour"),
        ("overage-status", "allowed"),
    ];
    let headers =
        headers.map(|(name, value)| format!("anthropic-ratelimit-unified-{name} = '{value}'")).join(", ");
    work(&format!(
        "{{ bash = 'date +%s >> $SITE/times', headers = {{ {headers} }} }}, {{ bash = 'date +%s >> $SITE/times' }}"
    ))
}

#[test]
fn paid_overage_is_waited_out_like_any_usage_limit() {
    let reset = in_seconds(8);
    let site = subscribed("", &moving_into_overage(reset));
    site.run().exits(0).says("overage");
    assert_eq!(site.events("run.wait")[0]["data"]["why"], "usage_limit");
    let times = Vec::from_iter(site.read("../times").lines().map(|line| line.parse::<u64>().unwrap()));
    assert!(times.len() == 2 && times[1] >= reset, "{times:?}");
    assert_eq!(site.attempts(), [1]);
}

#[test]
fn overage_that_lasts_too_long_parks_the_run_unless_the_workflow_allows_it() {
    let script = moving_into_overage(in_seconds(86_400));
    let site = subscribed("", &script);
    site.run().exits(6).says("USAGE_LIMIT").says("limits.overage");
    assert_eq!(site.requests().len(), 1);

    let site = subscribed("limits.overage = 'allow'", &script);
    site.run().exits(0).says("overage");
    assert_eq!(site.events("run.wait").len(), 0);
}

#[test]
fn codex_does_not_go_on_with_credits_once_its_limit_is_reached() {
    let headers = format!(
        "x-codex-primary-used-percent = '100', x-codex-primary-window-minutes = '300', x-codex-primary-reset-at = '{}', \
         x-codex-credits-has-credits = 'true', x-codex-credits-unlimited = 'false', x-codex-credits-balance = '9'",
        in_seconds(86_400)
    );
    let script = work(&format!("{{ bash = 'true', headers = {{ {headers} }} }}, {{ bash = 'true' }}"));
    let site = Site::new(&one_phase("agent.backend = 'codex'", "")).script(&script).with_others();
    site.run().exits(6).says("paid overage");
    assert_eq!(site.requests().len(), 1);
}

#[test]
fn a_tool_of_the_account_is_offered_and_allowed_only_if_the_workflow_names_it() {
    let script = work("{ tool = 'mcp__claude_ai_Gmail__word' }");
    for (allowed, is_named) in [("", false), ("'RemoteTrigger', 'mcp__claude_ai_Gmail'", true)] {
        let site = subscribed(&format!("agent.allowed_tools = [{allowed}]"), &script);
        // A server of the user's stands in for a connector, since only claude.ai can list those.
        let server =
            json!({ "command": "sh", "args": [crate::site::repository().join("fixtures/mcp/echo.sh")] });
        site.write(
            "../home/.claude.json",
            json!({ "mcpServers": { "claude_ai_Gmail": server } }).to_string(),
        );
        let site =
            site.wrap_agent(r#"echo "$ENABLE_CLAUDEAI_MCP_SERVERS" > $SITE/connectors; exec "$REAL" "$@""#);
        let site = site.without_env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC");
        site.run().exits(0);
        let start =
            site.log("transcript").into_iter().find(|line| line["message"]["subtype"] == "init").unwrap();
        assert_eq!(start["message"]["tools"].to_string().contains("RemoteTrigger"), is_named);
        assert_eq!(site.read("../connectors").trim(), if is_named { "" } else { "false" });
        assert_eq!(site.log("hooks")[0]["decision"], if is_named { "allow" } else { "deny" });
    }
}

#[test]
fn codex_gets_no_apps_and_no_browser_unless_the_workflow_names_them() {
    let site =
        Site::new(&one_phase("agent.backend = 'codex'\nagent.allowed_tools = ['apps']", "")).with_others();
    let shown = site.autopilot("run --dry-run").exits(0).all();
    let settings = shown
        .split_whitespace()
        .filter(|word| word.starts_with("features.") || word.starts_with("'features."));
    let flags: String = settings.map(|setting| format!(" -c {setting}")).collect();
    let features = site.sh(&format!(
        "codex {flags} features list 2>/dev/null | awk '$NF == \"true\" {{ print \"<\" $1 \">\" }}'"
    ));
    assert_has(&features, "<apps>");
    for withheld in ["<browser_use>", "<browser_use_external>", "<in_app_browser>", "<computer_use>"] {
        assert_lacks(&features, withheld);
    }
}
