//! The reports' formats, `diff`, and the overview of all runs. `tests/browser` looks at the page in a browser.

use serde_json::json;

use crate::site::{BREAK, MEND, Site, assert_has, assert_lacks, one_phase, repository, turn, work};

#[test]
fn the_published_schema_is_the_current_one_and_has_every_field() {
    let site = Site::new(&one_phase("", ""));
    let schema = site.autopilot("schema report").exits(0);
    let published = std::fs::read_to_string(repository().join("docs/report.schema.json")).unwrap();
    assert!(schema.stdout == published, "run: autopilot schema report > docs/report.schema.json");
    site.run().exits(0);
    let keys = |value: &serde_json::Value| {
        value.as_object().unwrap().keys().cloned().collect::<std::collections::BTreeSet<_>>()
    };
    assert_eq!(keys(&site.report()), keys(&schema.json()["properties"]));
    assert_eq!(
        keys(&site.phase("work")["checks"][0]),
        keys(&schema.json()["definitions"]["CheckReport"]["properties"])
    );
}

#[test]
fn markup_stays_text_in_every_format_and_the_junit_report_is_well_formed() {
    let site = Site::new(&(one_phase("", "attempts = 1") + "[[phase]]\nname = 'never'\nrun = 'true'"));
    let site = site.script(&work(r#"{ bash = "echo 'echo \\<img src=x\\>; false' > test.sh" }, { verdict = "fail", say = "<img src=x> ]]> \u0001" }"#));
    site.run().exits(1);
    for format in ["html", "junit"] {
        assert_lacks(&site.autopilot(&format!("report --format {format}")).exits(0).stdout, "<img");
    }
    assert_has(&site.read("e2e-evidence/r1/report.md"), r"\<img src=x\>");
    let xml = site.read("e2e-evidence/r1/junit.xml");
    let document = roxmltree::Document::parse(&xml).unwrap();
    let cases = document.descendants().filter(|node| node.has_tag_name("testcase"));
    let outcomes: Vec<_> = cases
        .map(|case| (case.attribute("name"), case.first_element_child().map(|child| child.tag_name().name())))
        .collect();
    assert_eq!(
        json!(outcomes),
        json!([
            ["passed and verified", "failure"],
            ["phase", "failure"],
            ["check tests", "failure"],
            ["phase", "skipped"]
        ])
    );
}

#[test]
fn a_long_log_loses_its_middle_in_the_evidence() {
    let site = Site::new("[[phase]]\nname = 'work'\nrun = 'seq 1 200000'");
    site.run().exits(0);
    let log = site.read("e2e-evidence/r1/work/attempt-1/command.log");
    assert!(
        log.len() < 270_000
            && log.starts_with("1\n")
            && log.ends_with("200000\n")
            && log.contains("bytes left out")
    );
}

#[test]
fn diff_shows_the_run_or_one_phase_and_can_be_applied() {
    let site = Site::new(
        "[[phase]]\nname = 'a'\nrun = 'printf \"x\\r\\n\" > first'\n[[phase]]\nname = 'b'\nrun = 'head -c 9 /dev/zero > second'",
    );
    site.run().exits(0);
    site.autopilot("diff --phase a --stat").exits(0).says("first").never_says("second");
    site.autopilot("diff r1 --phase c").exits(2).says("phase `c`");
    site.sh("git clone -q . ../clone; $AUTOPILOT diff | git -C ../clone apply; cmp first ../clone/first; cmp second ../clone/second");
}

#[test]
fn all_runs_are_summed_up() {
    let site =
        Site::new(&one_phase("", "attempts = 2")).script(&(turn("work", 1, BREAK) + &turn("work", 2, MEND)));
    site.run().exits(0);
    site.autopilot("run --run-id r2").exits(0);
    site.autopilot("run --run-id r3 --workflow verify --set test=false").exits(1);
    site.autopilot("run --run-id r4 --rehearse ../script.toml --in-place").exits(0);
    let all = site.autopilot("report --all --format json").exits(0).json();
    assert_eq!(
        json!([all["runs"], all["rehearsals"], all["statuses"], all["tools"]]),
        json!([3, 1, { "failed": 1, "passed": 2 }, { "Bash": 4 }])
    );
    assert_eq!(
        json!([all["blockers"][0]["failures"], all["phases"]["work"]["cost_usd"]]),
        json!([2, all["cost_usd"]])
    );
    site.autopilot("report --all")
        .exits(0)
        .says("3 runs: 67% passed")
        .says("2×  2 runs  check `tests`: exit 1");
}
