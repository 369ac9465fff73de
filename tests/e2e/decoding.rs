//! One tolerant reader. The real CLI is wrapped only to put in what it can't be made to print.

use serde_json::json;

use crate::site::{Site, assert_has, one_phase, turn, work};

/// The real CLI, with `extra` run before each of its results. `$line` is that result.
fn before_each_result(site: Site, extra: &str) -> Site {
    site.wrap_agent(&format!(
        r#""$REAL" "$@" | while IFS= read -r line; do
            case $line in *'"type":"result"'*) {extra};; esac
            printf '%s\n' "$line"
        done"#
    ))
}

#[test]
fn a_one_word_edit_of_a_large_file_goes_through() {
    let steps = "{ tool = 'Read', input = { file_path = 'big.txt', limit = 2 } }, { tool = 'Edit', input = { file_path = 'big.txt', old_string = 'needle', new_string = 'thread' } }";
    let site = Site::new(&one_phase("", "")).script(&work(steps));
    site.write("big.txt", "needle\n".to_owned() + &"some hay, and some more hay\n".repeat(40_000));
    site.run().exits(0);
    assert!(site.read("big.txt").starts_with("thread"));
    assert_eq!(site.log("hooks").len(), 4);
}

#[test]
fn a_line_of_20_mb_in_odd_pieces_is_kept() {
    let huge = r#"{ printf '{"type":"huge","text":"'; head -c 20000000 /dev/zero | tr '\0' x; echo '"}'; } | dd obs=4099 2>/dev/null"#;
    let site = before_each_result(Site::new(&one_phase("", "")), huge);
    site.run().exits(0);
    let kept = site.log("transcript").into_iter().find(|line| line["message"]["type"] == "huge").unwrap();
    assert_eq!(kept["message"]["text"].as_str().unwrap().len(), 20_000_000);
}

#[test]
fn unknown_messages_plain_text_and_broken_characters_are_kept() {
    let noise = r#"echo '{"type":"novel","n":1e999}'; printf 'Warning: \xff plain text\n\n[1]\n'; line=${line/Fine/'Fine \ud83d'}"#;
    let site = before_each_result(Site::new(&one_phase("", "verdict = true")), noise)
        .script(&work(r#"{ say = "Fine\nVERDICT: PASS" }"#));
    site.run().exits(0);
    let transcript = site.read("e2e-evidence/r1/transcript.jsonl");
    for kept in [
        r#""message":{"type":"novel","n":1e999}"#,
        "\"message\":\"Warning: \u{fffd} plain text\"",
        r#""message":[1]"#,
        r"Fine \ud83d",
    ] {
        assert_has(&transcript, kept);
    }
    assert_eq!(site.attempts(), [1]);
}

#[test]
fn an_unknown_request_is_answered_with_an_error() {
    let wrapper = r#"echo '{"type":"control_request","request_id":"odd","request":{"subtype":"novel"}}'; tee $SITE/stdin | "$REAL" "$@""#;
    let site = Site::new(&one_phase("", "")).wrap_agent(wrapper);
    site.run().exits(0);
    assert_has(&site.read("../stdin"), r#""subtype":"error","request_id":"odd""#);
}

#[test]
fn the_result_of_a_turn_that_the_cli_started_itself_is_not_taken_for_ours() {
    let foreign = json!({
        "type": "result", "subtype": "success", "is_error": false, "terminal_reason": "completed", "num_turns": 1,
        "result": "VERDICT: PASS", "origin": { "kind": "task-notification" }, "modelUsage": {},
    });
    let site = before_each_result(
        Site::new(&one_phase("", "verdict = true\nattempts = 1")),
        &format!("echo '{foreign}'"),
    );
    site.script(&work("{ say = 'VERDICT: FAIL' }")).run().exits(1).says("FAIL");
}

#[test]
fn nothing_runs_in_the_background_of_the_next_phase() {
    let job = "{ tool = 'Bash', input = { command = 'sleep 1; echo late', run_in_background = true } }";
    let site = Site::new(&(one_phase("", "") + "[[phase]]\nname = 'next'\nprompt = 'Go.'"));
    let site = site.script(&(work(job) + &turn("next", 1, "{ bash = 'sleep 1.5' }")));
    site.run().exits(0);
    assert_eq!(site.log("transcript").iter().filter(|line| line["type"] == "result").count(), 2);
}

#[test]
fn a_cli_that_gives_its_result_and_never_exits_is_ended() {
    let site = Site::new(&one_phase("", "")).wrap_agent(r#"trap '' TERM; "$REAL" "$@"; sleep 600"#);
    site.run().exits(0);
    #[cfg(target_os = "linux")]
    assert_eq!(site.processes(), [""; 0]);
}
