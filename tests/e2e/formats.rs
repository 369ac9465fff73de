//! What earlier versions have stored. The scripts `scripts/record-*` made these, and they are never made again.

use serde_json::json;

use crate::site::{Site, assert_has, call, repository, task};

fn with_stored() -> Site {
    Site::new("").env("STORED", repository().join("fixtures/formats/stored-1").to_str().unwrap())
}

#[test]
fn an_export_of_format_1_goes_on_to_its_end() {
    let site = with_stored();
    site.sh("$AUTOPILOT import $STORED/export.tar");
    let report = site.autopilot("resume stored --json").exits(0).json();
    assert_eq!(
        json!([report["verified"], report["changes"][0]["path"], report["changes"][1]["path"]]),
        json!([true, "a", "b"])
    );
    assert_eq!(report["phases"][0]["children"][1]["attempts"], 1);
}

#[test]
fn evidence_of_format_1_passes_the_gate_on_its_tree_alone() {
    let site = with_stored();
    site.sh("mkdir e2e-evidence; cp -R $STORED/evidence e2e-evidence/stored");
    site.autopilot("gate").exits(1).never_says("damaged");
    site.sh("touch a b; $AUTOPILOT gate --rerun");
    // Such a directory was in no tree then.
    site.sh("mkdir -p src/e2e-evidence; touch src/e2e-evidence/x.py");
    site.autopilot("gate").exits(0).says("autopilot 0.1.0");
}

#[test]
fn a_pool_and_a_memory_of_format_1_open_whole() {
    let site = with_stored().script(&task(&call("memory", "action = 'recall', key = 'parrot'")));
    site.sh("mkdir .git/autopilot; cp $STORED/*.db .git/autopilot");
    let teammate = site.autopilot("pool check helper --json").exits(0).stdout;
    ["debugger", "Why does it hang?", "It is the lock."].iter().for_each(|text| assert_has(&teammate, text));
    site.autopilot("ask 'What colour?' --tools memory").exits(0);
    assert_has(&site.conversation(), "It is blue.");
}

#[test]
fn an_export_and_evidence_of_format_2_open_whole() {
    let site = Site::new("").env("STORED", repository().join("fixtures/formats/journal-2").to_str().unwrap());
    let settings =
        "tar xOf $STORED/export.tar run/workflow.json | grep -o \"inputs.test.default = '.*test.sh'\"";
    site.sh(&format!("{settings} > autopilot.toml; touch pulled; $AUTOPILOT import $STORED/export.tar"));
    let report = site.autopilot("resume stored --json").exits(0).json();
    assert_eq!(json!([report["verified"], report["changes"]]), json!([true, []]));
    site.sh("rm -r e2e-evidence/stored; cp -R $STORED/evidence e2e-evidence/stored; $AUTOPILOT gate --rerun");
}

#[test]
fn a_summary_and_a_full_record_of_format_2_pass_the_gate_on_their_tree_alone() {
    for name in ["summary", "all"] {
        let site =
            Site::new("").env("STORED", repository().join("fixtures/formats/evidence-2").to_str().unwrap());
        site.sh(&format!("mkdir e2e-evidence; cp -R $STORED/{name} e2e-evidence"));
        site.autopilot("gate").exits(1).says("in: new").never_says("damaged");
        site.sh("echo tidy > new; $AUTOPILOT gate --rerun");
    }
}
