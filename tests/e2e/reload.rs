//! Going on with an edited workflow.

use serde_json::json;

use crate::site::{Site, assert_has};

const WORKFLOW: &str = "inputs.word.default = 'old'
[[phase]]\nname = 'a'\nrun = 'echo a >> $SITE/log'
[[phase]]\nname = 'b'\nrun = 'echo b $AUTOPILOT_INPUT_WORD >> $SITE/log'
[[phase]]\nname = 'c'\nattempts = 1\ncheck = [{ run = 'false', final = true }]\n";

#[test]
fn only_what_an_edit_invalidates_runs_again_and_the_evidence_shows_it() {
    let site = Site::new("");
    site.write("../w.toml", WORKFLOW);
    site.autopilot("run --run-id r1 --workflow ../w.toml").exits(1);
    site.autopilot("resume --reload").exits(1).says("named agents");
    site.write(
        "../w.toml",
        WORKFLOW
            .replace("name = 'a'", "# A comment.\nname = 'a'\nattempts = 9")
            .replace("old", "new")
            .replace("false", "true"),
    );
    site.autopilot("resume").exits(1);
    site.autopilot("resume --reload").exits(0).says("again: b, c");
    assert_eq!(site.read("../log"), "a\nb old\nb new\n");
    assert_eq!(site.report()["reloads"][0]["invalidated"], json!(["b", "c"]));
    assert_has(&site.read("e2e-evidence/r1/workflow-before-reload-1.json"), "'false'");
    site.autopilot("gate --rerun").exits(0).says("reloaded");
    site.autopilot("run --run-id r1 --workflow ../w.toml").exits(0);
}

#[test]
fn phases_can_come_and_go_and_a_faulty_edit_changes_nothing() {
    let site = Site::new(WORKFLOW);
    site.run().exits(1);
    site.write("autopilot.toml", WORKFLOW.replace("run =", "rnu ="));
    site.autopilot("resume --reload").exits(2).says("`run`?");
    site.write("autopilot.toml", WORKFLOW.replace("'c'", "'d'").replace("false", "true"));
    site.autopilot("resume --reload").exits(0).says("removed: c");
    site.autopilot("resume --from d").exits(0);
    assert_eq!(json!([site.read("../log"), site.attempts()]), json!(["a\nb old\n", [1, 1, 2]]));
}

#[test]
fn a_reload_does_not_publish_again_unasked() {
    let workflow = WORKFLOW.replace("false", "true")
        + "[[phase]]\nname = 'ship'\npublish = true\nrun = 'echo >> $SITE/shipped'\n[[phase]]\nname = 'tell'\nrun = 'true'";
    let site = Site::new(&workflow);
    site.run().exits(0);
    site.write("autopilot.toml", workflow.replace("old", "new"));
    site.autopilot("resume --reload").exits(2).says("--from ship");
    site.autopilot("resume --reload --from tell").exits(2);
    site.autopilot("resume").exits(0).says("--from ship");
    site.autopilot("resume --reload --from ship --allow-dirty").exits(0);
    assert_eq!(site.read("../shipped"), "\n\n");
}

#[test]
fn a_wrong_input_is_corrected_on_a_resume_and_costs_no_phase() {
    let workflow = "inputs.test.default = 'sh tset.sh'\nagent.backend = 'command'\nagent.command = 'cat >> $SITE/prompts'
        [[phase]]\nname = 'plan'\nprompt = 'Plan for {{ inputs.test }}.'
        [[phase]]\nname = 'work'\nprompt = 'Work until {{ inputs.test }} passes.'\nattempts = 1
        check = [{ run = 'eval \"$AUTOPILOT_INPUT_TEST\"', final = true }]";
    let site = Site::new(workflow);
    site.autopilot("run --run-id r1 --set test=false").exits(1);
    site.autopilot("resume --set tests=x").exits(2).says("no input `tests`");
    site.autopilot("resume --set 'test=sh test.sh'")
        .exits(0)
        .says("passed, verified")
        .says("from `false` to `sh test.sh`");
    assert_eq!(site.attempts(), [1, 2]);
    assert_eq!(site.report()["reloads"][0]["changed_inputs"], json!({ "test": ["false", "sh test.sh"] }));
    assert_has(&site.read("../prompts"), "Work until sh test.sh passes.");
    site.autopilot("gate --rerun").exits(0);
    site.autopilot("resume --set test=false").exits(1).says("FINAL_CHECK_FAILED");
}
