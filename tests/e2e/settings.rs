//! The settings of a project's autopilot.toml apply to the built-in workflows.

use serde_json::json;

use crate::site::{Site, fixture, turn};

const SETTINGS: &str =
    "inputs.test.default = 'sh test.sh'\nlimits.budget_usd = 3\npolicy.read_only = ['README.md']
    notify.command = 'cat > $SITE/told'\n";

#[test]
fn a_built_in_workflow_is_held_to_the_projects_policy_limits_and_notifications() {
    let script =
        turn("triage", 1, "{ write = { path = 'README.md', content = 'x' } }, { verdict = 'blocked' }");
    let site = Site::new(&format!("{SETTINGS}[[phase]]\nname = 'own'\nrun = 'false'")).script(&script);
    let outcome = site.autopilot("run Fix --workflow fix-issue --run-id r1 --set remote= --json").exits(1);
    let report = outcome.says("`README.md` is read-only").json();
    assert_eq!(json!([report["workflow"], report["budget_usd"]]), json!(["fix-issue", 3.0]));
    assert!(site.has("../told"));

    site.write("autopilot.toml", SETTINGS.replace("= 3", "= 4"));
    assert_eq!(site.autopilot("resume --json").json()["budget_usd"], 3.0);
    let reloaded = site.autopilot("resume --reload --json").json();
    assert_eq!(json!([reloaded["workflow"], reloaded["budget_usd"]]), json!(["fix-issue", 4.0]));
}

#[test]
fn a_file_with_only_settings_runs_the_default_workflow_and_is_the_gates_base() {
    // As an editor on Windows saves it.
    let site = Site::new(&format!("\u{feff}{}", SETTINGS.replace('\n', "\r\n")))
        .script(&fixture("scripts/leap.toml"));
    site.autopilot("lint").exits(0).says("of autopilot.toml");
    let report = site.autopilot("run 'Mend it' --json").exits(0).json();
    assert_eq!(
        json!([report["workflow"], report["budget_usd"], report["verified"]]),
        json!(["default", 3.0, true])
    );
    site.autopilot("gate --rerun --base main").exits(0);
    site.sh("echo x >> README.md; $AUTOPILOT run --workflow verify");
    for options in ["", "--workflow verify"] {
        site.autopilot(&format!("gate --base main {options}")).exits(1).says("are read-only");
    }
}

#[test]
fn a_secret_in_the_settings_is_not_stored_and_the_run_still_resumes() {
    let settings =
        "agent.env.PIN = 'hush-hush'\npolicy.secrets = ['PIN']\ninputs.test.default = 'test -e $SITE/go'";
    let site = Site::new(settings);
    site.autopilot("run --workflow verify --run-id r1").exits(1);
    site.sh("grep -r hush-hush .git/autopilot e2e-evidence && exit 1; touch $SITE/go; $AUTOPILOT resume");
}
