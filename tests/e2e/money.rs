//! What things cost, and the caps on it.

use serde_json::{Value, json};

use crate::site::{BREAK, MEND, Site, assert_has, one_phase, turn, work};

/// The CLI prices this model's input at $3 a million tokens and its output at $15.
const MODEL: &str = "agent.model = 'claude-sonnet-4-5'";
/// A response that costs $0.30.
const COSTLY: &str = "{ bash = 'true', usage = { input = 0, output = 20000 } }";

fn cost(of: &Value) -> f64 {
    of["cost_usd"].as_f64().unwrap()
}

#[test]
fn each_phase_costs_its_own_share_of_the_running_total() {
    let phases = ["a", "b", "c"].map(|name| format!("[[phase]]\nname = '{name}'\nprompt = 'Go.'\n")).concat();
    let turns = [("a", 10_000), ("b", 20_000), ("c", 30_000)]
        .map(|(name, output)| turn(name, 1, &format!("{{ usage = {{ input = 0, output = {output} }} }}")));
    let site = Site::new(&format!("{MODEL}\n{phases}")).script(&turns.concat());
    site.run().exits(0);
    assert_eq!(["a", "b", "c"].map(|name| cost(&site.phase(name))), [0.15, 0.30, 0.45]);
    assert_eq!(cost(&site.report()), 0.90);
}

#[test]
fn tokens_add_up_by_attempt_and_by_model_with_subagents_and_across_a_resume() {
    let subagent = "{ tool = 'Agent', input = { description = 'd', prompt = 'Look around', subagent_type = 'general-purpose', model = 'haiku' } }";
    let blocks = "{ say = 'Two tools.', bash = 'true', tool = 'Read', input.file_path = 'leap.sh', usage = { input = 1, output = 159, cache_read = 30, cache_write = 4 } }";
    let script =
        turn("work", 1, &format!("{blocks}, {BREAK}")) + &turn("work", 2, &format!("{subagent}, {MEND}"));
    let site = Site::new(&one_phase(MODEL, "attempts = 1"))
        .script(&(script + "[[turn]]\nsubagent = 'Look around'\nsteps = [{ bash = 'ls' }]"));
    site.run().exits(1);
    site.autopilot("resume").exits(0);
    let (report, history) = (site.report(), &site.phase("work")["history"]);
    assert_eq!(
        history[0]["tokens"],
        json!({ "input": 201, "output": 179, "cache_read": 30, "cache_write": 4 })
    );
    assert_eq!(json!([history[1]["tokens"]["output"], report["tokens"]["output"]]), json!([50, 229]));
    let models = report["models"].as_object().unwrap();
    assert_eq!(Vec::from_iter(models.values().map(|model| &model["tokens"]["output"])), [20, 209]);
    for parts in [Vec::from_iter(models.values()), vec![&history[0], &history[1]]] {
        assert!((parts.into_iter().map(cost).sum::<f64>() - cost(&report)).abs() < 1e-12);
    }
}

#[test]
fn a_budget_holds_inside_a_turn_and_across_resumes_until_it_is_raised() {
    let site = Site::new(&one_phase(MODEL, "")).script(&work(&[COSTLY; 6].join(",")));
    site.autopilot("run --run-id r1 --budget-usd 1").exits(5).says("COST_LIMIT").says("--budget-usd 3");
    site.autopilot("resume").exits(5);
    site.autopilot("run --run-id r1 --budget-usd 1").exits(5);
    assert_eq!(json!([site.requests().len(), site.report()["reason"]]), json!([4, "COST_LIMIT"]));
    site.autopilot("resume --budget-usd 2").exits(0).says("budget of $2.00");
    assert_eq!((site.attempts(), site.requests().len()), (vec![1], 7));
}

#[test]
fn a_budget_holds_inside_a_subagent_and_over_unknown_tools() {
    let subagent = work(
        "{ tool = 'Agent', input = { description = 'd', prompt = 'Look around', subagent_type = 'general-purpose' } }",
    );
    let unknown_tool = COSTLY.replace("bash = 'true'", "tool = 'Nonesuch'");
    for (script, requests) in [
        (format!("{subagent}[[turn]]\nsubagent = 'Look'\nsteps = [{}]", [COSTLY; 6].join(",")), 3),
        (work(&[unknown_tool.as_str(); 6].join(",")), 2),
    ] {
        let site = Site::new(&one_phase(&format!("{MODEL}\nlimits.budget_usd = 0.5"), "")).script(&script);
        site.run().exits(5);
        assert_eq!(site.requests().len(), requests);
    }
}

#[test]
fn a_phase_has_a_budget_of_its_own() {
    let site = Site::new(&one_phase(MODEL, "budget_usd = 0.5")).script(&work(&[COSTLY; 3].join(",")));
    site.run().exits(5).says("phase `work` has spent $0.60 of its budget of $0.50");
    site.autopilot("resume --budget-usd 2").exits(0);
}

#[test]
fn a_turn_that_ends_on_the_cap_is_still_checked() {
    let site = Site::new(&one_phase(&format!("{MODEL}\nlimits.budget_usd = 0.1"), ""))
        .script(&work("{ usage.output = 20000 }"));
    site.run().exits(0);
}

#[test]
fn a_model_without_a_price_has_an_unknown_cost_and_is_still_capped() {
    let site = Site::new(&one_phase("agent.model = 'in-house'\nlimits.budget_usd = 0.5", ""))
        .script(&work(&[COSTLY; 6].join(",")));
    site.run().exits(5).says("cost unknown");
    assert_eq!(json!([site.report()["cost_usd"], site.phase("work")["cost_usd"]]), json!([null, null]));
}

#[test]
fn a_context_that_is_nearly_full_is_warned_of_once() {
    let step = |input| format!("{{ bash = 'true', usage.input = {input} }}");
    let site =
        Site::new(&one_phase(MODEL, "")).script(&work(&[150_000, 161_000, 162_000].map(step).join(",")));
    site.run().exits(0);
    assert_eq!(site.report()["warnings"], json!(["work: the context is 80% full (161000 of 200000 tokens)"]));
}

#[test]
fn escalate_moves_to_a_stronger_model_in_the_same_conversation() {
    let site = Site::new(&one_phase("agent.model = 'haiku'", "escalate = { attempt = 2, model = 'opus' }"));
    let site = site.script(&(turn("work", 1, BREAK) + &turn("work", 2, MEND)));
    site.run().exits(0).says("from haiku to opus");
    let requests = site.requests();
    assert_has(&requests[1]["body"]["model"].to_string(), "haiku");
    assert_has(&requests[2]["body"]["model"].to_string(), "opus");
    assert_eq!(requests[1]["session"], requests[2]["session"]);
}

const DELEGATE: &str = "tool = 'Agent', input = { description = 'd', prompt = 'Look around', subagent_type = 'general-purpose' }";

#[test]
fn neither_a_new_subagent_nor_the_clis_own_retry_goes_past_the_cap() {
    for step in [
        format!("{{ {DELEGATE}, usage.output = 20000 }}"),
        "{ usage.input = 100000, error.stream = 'drop' }".to_owned(),
    ] {
        let site =
            Site::new(&one_phase(&format!("{MODEL}\nlimits.budget_usd = 0.2"), "")).script(&work(&step));
        site.run().exits(5).says("spent $0.30");
    }
}

#[test]
fn a_subagents_response_is_counted_while_its_tool_still_runs() {
    let script = work(&format!("{{ {DELEGATE} }}"))
        + "[[turn]]\nsubagent = 'Look'\nsteps = [{ bash = 'touch $SITE/busy; sleep 600', usage.output = 20000 }]";
    let site = Site::new(&one_phase(MODEL, "")).script(&script);
    let _running = site.spawn("run --run-id r1");
    site.wait_for("busy");
    crate::site::wait_until("the spend to be journaled", || site.status()["tokens"]["output"] == 20010);
}

#[test]
fn a_cap_fails_closed_when_the_clis_report_of_its_spend_changes_shape() {
    let capped = one_phase(&format!("{MODEL}\nlimits.budget_usd = 1"), "");
    let changed = |workflow: &str, edit: &str| {
        let filter = format!(r#""$REAL" "$@" | sed -u '/control_response/{edit}'"#);
        Site::new(workflow).script(&work(&[COSTLY; 20].join(","))).wrap_agent(&filter)
    };
    let site = changed(&capped, "s/model_usage/by_model/");
    site.run().exits(3).says("the budget could not be enforced");
    assert_eq!(site.requests().len(), 0);

    let site = changed(&capped, "s/costUSD/cost/g");
    site.run().exits(5).says("COST_UNKNOWN");
    assert_eq!((site.requests().len(), cost(&site.report())), (1, 0.3));

    let site = changed(&capped, r#"s/"model_usage":/"model_usage":{},"by_model":/"#);
    site.run().exits(5).says("COST_UNKNOWN");
    assert_eq!((site.requests().len(), cost(&site.report())), (2, 0.6));

    let subagent = format!("[[turn]]\nsubagent = 'Look'\nsteps = [{}]", [COSTLY; 20].join(","));
    let site = site.script(&(work(&format!("{{ {DELEGATE} }}")) + &subagent));
    site.autopilot("run --run-id r2").exits(5).says("COST_UNKNOWN").says("$0.30");

    changed(&one_phase(MODEL, ""), "s/model_usage/by_model/").run().exits(0);
}

#[test]
fn the_clis_own_limit_holds_a_cap_when_its_readings_are_wrong() {
    let lies = r#""$REAL" "$@" | sed -u -E '/control_response/s/"costUSD":[0-9.]+/"costUSD":0/g'"#;
    for (head, more) in [("limits.budget_usd = 1", ""), ("limits.budget_usd = 9", "budget_usd = 1")] {
        let workflow = one_phase(&format!("{MODEL}\n{head}"), more);
        let site = Site::new(&workflow).script(&work(&[COSTLY; 20].join(","))).wrap_agent(lies);
        site.run().exits(5).says("has spent $2.70 of its budget of $1.00");
        assert_eq!(site.requests().len(), 9);
    }
}

#[test]
fn a_cost_behind_another_base_url_is_called_an_estimate() {
    let site = Site::new(&one_phase("", ""));
    site.run().exits(0).says("an estimate at Anthropic's prices");
    assert_eq!(site.report()["cost_is_estimate"], true);
    assert_has(&site.autopilot("report").stdout, "an estimate at Anthropic");
}
