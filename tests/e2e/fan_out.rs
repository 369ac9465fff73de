//! `for_each`: where items come from, what one's failure means, and trying a few first.

use serde_json::json;

use crate::site::{Site, assert_has, turn};

const LOG: &str = r#"echo "$AUTOPILOT_ITEM" >> $SITE/log"#;

fn each(list: &str, more: &str) -> Site {
    Site::new(&format!("[[phase]]\nname = 'each'\nfor_each = {list}\nattempts = 1\n{more}"))
}

fn failing_b(more: &str) -> Site {
    each("['a', 'b', 'c']", &format!("run = '{LOG}; test $AUTOPILOT_ITEM != b -o -e $SITE/go'\n{more}"))
}

#[test]
fn items_come_from_a_list_a_glob_or_a_command_each_once_and_as_text() {
    for (list, items) in [
        ("['a', 2, 'a', '$(touch x) ../[y]']", "a\n2\n$(touch x) ../[y]\n"),
        ("{ glob = '*.sh' }", "leap.sh\ntest.sh\n"),
        (r#"{ run = 'echo noise >&2; printf "\357\273\277b\r\n\r\na b\r\nb"' }"#, "b\na b\n"),
        (
            r#"{ run = '''printf '%s\n' '"caf\303\251 \"x\".js"' '"as it is"' ''' }"#,
            "café \"x\".js\n\"as it is\"\n",
        ),
    ] {
        let site = each(list, &format!("run = '{LOG}'"));
        site.run().exits(0).says("changed  nothing");
        assert_eq!(site.read("../log"), items);
    }
}

#[test]
fn items_come_from_an_output_and_hand_theirs_on() {
    let site = Site::new(
        r#"phase = [
            { name = 'plan', run = 'echo "all=[2,3]" > $AUTOPILOT_OUTPUTS', outputs.all = 'array' },
            { name = 'each', for_each = { output = 'plan.all' }, run = 'echo n=$((AUTOPILOT_ITEM ** 2)) > $AUTOPILOT_OUTPUTS', outputs.n = 'integer' },
            { name = 'sum', prompt = '{% for it in outputs.each %}{{ it.item }}:{{ it.n }} {% endfor %}' }]"#,
    );
    site.run().exits(0);
    assert_has(&site.prompts()[0], "2:4 3:9");
}

#[test]
fn a_list_that_cannot_be_had_or_is_too_long_fails_its_phase() {
    for (command, why) in [
        ("echo no >&2; exit 3", "exit 3: no"),
        ("seq 10001", "more than 10000 items"),
        ("yes", "larger than 2 MiB"),
    ] {
        each(&format!("{{ run = '{command}' }}"), "run = 'true'").run().exits(1).says(why);
    }
    let six_phases_each =
        each("{ run = 'seq 10000' }", "workflow = 'default'\ngoal = 'x'\ninputs.test = 'true'");
    six_phases_each.run().exits(1).says("50000");
    each("{ glob = '*.py' }", "run = 'false'").run().exits(0).says("`for_each`");
}

#[test]
fn one_failure_lets_the_others_finish_and_resume_retries_only_that_item_of_the_frozen_list() {
    let site = each(
        "{ run = 'cat $SITE/list' }",
        &format!("run = '{LOG}; test $AUTOPILOT_ITEM != b -o -e $SITE/go'"),
    );
    site.write("../list", "a\nb\nc\n");
    site.run().exits(1).says("failed (ITEMS_FAILED)").says("1 of 3 items failed (b)");
    site.run().exits(1);
    site.write("../list", "z\n");
    site.touch("go");
    site.autopilot("resume").exits(0);
    assert_eq!(
        json!([site.read("../log"), site.children("each", "attempts")]),
        json!(["a\nb\nc\nb\n", [1, 2, 1]])
    );
    site.autopilot("resume --from 'each[c]'").exits(0);
    site.autopilot("resume --from each").exits(0);
    assert_eq!(site.read("../log"), "a\nb\nc\nb\nc\nz\n");
}

#[test]
fn a_declared_threshold_lets_the_phase_pass_and_the_report_says_without_what() {
    failing_b("max_failures = '33%'").run().exits(1);
    let site = failing_b("max_failures = 1");
    site.run().exits(0).says("1 of its 3 items failed: b");
    site.touch("go");
    site.autopilot("resume --all-items").exits(0).never_says("failed");
    assert_eq!(site.read("../log"), "a\nb\nc\nb\n");
}

#[test]
fn a_pilot_does_a_few_items_and_the_rest_can_follow() {
    let site =
        each("['a', 'b1', 'b2', 'c']", "prompt = 'Do {{ item }}.'\n[[phase]]\nname = 'after'\nrun = 'true'");
    site.autopilot("run --only d").exits(2).says("`--only d`");
    site.autopilot("run --run-id r1 --only 'b*' --limit 1").exits(0).says("3 of its 4").says("about $0.0018");
    site.autopilot("resume").exits(0);
    assert_eq!(site.children("each", "status"), json!(["skipped", "passed", "skipped", "skipped"]));
    site.autopilot("resume --only c").exits(0);
    site.autopilot("resume --all-items").exits(0).never_says("left out");
    assert_eq!(site.nodes("turn.end"), ["each[b1]", "each[c]", "each[a]", "each[b2]"]);
    assert_eq!(site.attempts(), [3, 3]);
    assert_has(&site.read("e2e-evidence/r1/report.md"), r"| each\[c\] | passed | 1 |");
}

#[test]
fn a_run_goes_on_without_an_item_that_is_given_up_on() {
    let work = format!("worktree = true\nrun = '{LOG}; [[ $AUTOPILOT_ITEM != bad* ]]'");
    let rest = "[[phase]]\nname = 'prove'\ncheck = [{ run = 'true', final = true }]\n\
        [[phase]]\nname = 'ship'\npublish = true\nrun = 'echo shipped >> $SITE/log'";
    let site = each("['a', 'bad 1', 'bad 2', 'c']", &format!("{work}\n{rest}"));
    let done = || site.sh("sort ../log | paste -sd,");
    site.autopilot("run --run-id r1 --limit 2")
        .exits(1)
        .says("autopilot logs r1 --phase 'each[bad 1]'")
        .says("autopilot resume r1 --give-up 'bad 1'");
    site.autopilot("resume --give-up bda").exits(2).says("`--give-up bda`");
    site.autopilot("resume --give-up a").exits(2).says("`--give-up a`");
    site.autopilot("resume --give-up 'bad 2'").exits(2).says("`--give-up bad 2`");
    site.autopilot("resume --give-up 'bad 1'").exits(0).says("2 of its 4");
    assert_eq!(done(), "a,bad 1");
    site.autopilot("list").exits(0).says("(pilot)");

    site.autopilot("resume --all-items").exits(1).says("1 of 4 items failed (bad 2)");
    site.autopilot("resume --give-up '*2'").exits(0).says("passed, verified").says("bad 1, bad 2");
    assert_eq!(done(), "a,bad 1,bad 2,c,shipped");
    assert_eq!(site.children("each", "status"), json!(["passed", "failed", "failed", "passed"]));
    site.autopilot("list").exits(0).never_says("(pilot)");
    let junit = site.read("e2e-evidence/r1/junit.xml");
    assert_eq!([junit.matches("<failure").count(), junit.matches("message=\"given up\"").count()], [0, 2]);
}

#[test]
fn an_item_stays_given_up_on_until_it_is_started_afresh() {
    let site = each("['a', 'b']", &format!("run = '{LOG}; false'"));
    let done = || site.sh("sort ../log | paste -sd,");
    site.run().exits(1);
    site.autopilot("resume --give-up 'each[a]'").exits(2).says("`a`?");
    site.autopilot("resume --give-up a").exits(1).says("1 of 2 items failed (b)").says("r1 --give-up b");
    assert_eq!(site.children("each", "given_up"), json!([true, false]));
    site.autopilot("resume --only a").exits(2).says("--from 'each[a]'");
    site.autopilot("resume").exits(1).says("1 of 2 items failed (b)");
    assert_eq!(done(), "a,b,b,b");
    site.autopilot("resume --give-up b").exits(0);
    site.autopilot("resume --from 'each[a]'").exits(1).says("1 of 2 items failed (a)");
    assert_eq!(done(), "a,a,b,b,b");
}

#[test]
fn an_item_that_spends_its_budget_fails_alone_and_each_retried_item_gets_the_note() {
    let dear = "{ bash = 'true', usage.input = 1000000 }, { bash = 'touch never' }";
    let site = each("['a', 'b', 'c']", "prompt = 'Do.'\nbudget_usd = 1")
        .script(&(turn("each[a]", 1, dear) + &turn("each[b]", 1, dear)));
    site.run().exits(1).says("phase `each[a]` has spent").says("`budget_usd`");
    assert_eq!(
        json!([site.children("each", "status"), site.has("never")]),
        json!([["failed", "failed", "passed"], false])
    );
    site.autopilot("resume --budget-usd 100 --note 'Be brief.'").exits(0);
    ["each[a]", "each[b]"].iter().for_each(|item| assert_has(&site.conversation_of(item), "Be brief."));
}

#[test]
fn the_runs_budget_stops_all_items() {
    let site = each("['a', 'b', 'c']", "prompt = 'Do.'");
    site.autopilot("run --run-id r1 --budget-usd 0.001").exits(5);
    assert_eq!(site.children("each", "attempts"), json!([1, 1, 0]));
}

#[test]
fn to_leave_a_failed_item_out_does_not_pass_it() {
    let site = failing_b("");
    site.run().exits(1);
    site.autopilot("resume --only a").exits(1).says("1 of 3 items failed (b)");
    assert_eq!(site.read("../log"), "a\nb\nc\n");
}

#[test]
fn a_pilot_is_not_published() {
    let rest = "[[phase]]\nname = 'prove'\ncheck = [{ run = 'true', final = true }]\n[[phase]]\nname = 'ship'\nneeds = []\npublish = true\nrun = 'echo shipped >> $SITE/log'";
    let site = each("['a', 'b']", &format!("run = '{LOG}'\n{rest}"));
    site.autopilot("run --run-id r1 --limit 1").exits(0);
    site.autopilot("resume --all-items").exits(0);
    assert_eq!(site.read("../log"), "a\nb\nshipped\n");
}

#[test]
fn an_item_whose_name_looks_like_a_glob_is_named_alone() {
    let site = each("['[id].js', 'i.js']", &format!("run = '{LOG}; false'"));
    site.autopilot("run --run-id r1 --only '[id].js'").exits(1);
    assert_eq!(site.read("../log"), "[id].js\n");
    site.autopilot("resume --all-items").exits(1);
    site.autopilot("resume --give-up '[id].js'").exits(1).says("1 of 2 items failed (i.js)");
}

#[test]
fn a_migration_names_items_that_passed_untouched_and_refuses_a_test_that_cannot_run() {
    let script = turn("plan", 1, "{ write = { path = '{{ phase.dir }}/recipe.md', content = 'So.' } }")
        + &turn("migrate[a]", 1, "{ bash = 'touch made' }");
    let site = Site::new("").script(&script);
    let migrate = |id: &str, more: &str| {
        let start = "run Go --workflow migrate --set test=true --rehearse ../script.toml --in-place";
        site.autopilot(&format!("{start} --run-id {id} {more}"))
    };
    migrate("r0", "--set items='echo a' --set item_test='! gerp -q x'").exits(3).says("runs `gerp`");
    migrate("r1", "--set items=false --set item_test=true").exits(1).says("add --set");
    migrate("r2", "--set items='echo a; echo b' --set item_test=true --limit 1 --worktree")
        .exits(0)
        .never_says("changed nothing")
        .never_says("latest changes");
    site.autopilot("run --workflow verify --run-id v --set test=true").exits(0);
    site.autopilot("resume --all-items").exits(2).says("`for_each`");
    site.autopilot("resume r2 --all-items").exits(0).says("1 of its 2 items changed nothing: b");
}

#[test]
fn a_branch_that_a_later_failure_has_left_behind_is_said_to_be_so() {
    let site =
        each("['a', 'b', 'c']", "worktree = true\nrun = 'touch $AUTOPILOT_ITEM; test $AUTOPILOT_ITEM != c'");
    site.autopilot("run --run-id r1 --worktree --limit 1").exits(0).says("autopilot/r1\n");
    site.autopilot("resume --all-items").exits(1).says("autopilot/r1 (without the latest changes)");
}
