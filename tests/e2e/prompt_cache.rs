//! What autopilot costs in tokens: it keeps the cache warm, and adds little.

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::site::{BREAK, HANG, MEND, Site, one_phase, turn, work};

/// What the cache is keyed on, block by block. Where the CLI puts its breakpoints is not part of that.
fn blocks(request: &Value) -> Vec<Value> {
    let list = |value: &Value| match value {
        Value::String(text) => vec![serde_json::json!({ "type": "text", "text": text })],
        other => other.as_array().cloned().unwrap_or_default(),
    };
    let messages = list(&request["messages"]).into_iter().flat_map(|message| list(&message["content"]));
    let all = list(&request["tools"]).into_iter().chain(list(&request["system"])).chain(messages);
    let bare = |mut block: Value| {
        block.as_object_mut().unwrap().shift_remove("cache_control");
        block
    };
    all.map(bare).collect()
}

#[test]
fn each_request_extends_the_one_before_across_phases_retries_and_resumes() {
    let first = "[[phase]]\nname = 'spec'\nprompt = 'Specify.'\noutputs.size = { type = 'integer' }";
    let last = "[[phase]]\nname = 'judge'\nprompt = 'Judge.'\nverdict = true\napproval = true\nwrites = false\n\
        check = [{ observed = 'sh test.sh', timeout = '1h' }]";
    let script = turn(
        "spec",
        1,
        "{ bash = 'touch new; git add new; git commit -qm new' }, { outputs = { size = 1 } }",
    ) + &turn("work", 1, BREAK)
        + &turn("work", 2, &format!("{MEND}, {HANG}, {{ bash = 'true' }}"))
        + &turn("judge", 1, "{ bash = 'sh test.sh' }, { verdict = 'pass' }");
    let site = Site::new(&(one_phase(first, "") + last)).script(&script);
    let running = site.spawn("run --run-id r1");
    site.wait_for("busy");
    running.signal(Signal::SIGKILL);
    site.touch("go");
    site.autopilot("resume --note Hurry").exits(6);
    site.autopilot("approve r1").exits(0);
    site.autopilot("resume").exits(0);

    let requests = Vec::from_iter(site.requests().iter().map(|request| blocks(&request["body"])));
    assert!(requests.len() >= 12, "{}", requests.len());
    for (number, pair) in requests.windows(2).enumerate() {
        assert!(pair[1].len() > pair[0].len());
        for (before, after) in pair[0].iter().zip(&pair[1]) {
            assert_eq!(before, after, "after request {number}");
        }
    }
}

#[test]
fn a_first_attempt_gets_few_words_beside_its_prompt() {
    let most = "verdict = true\nwrites = false\n[[phase.check]]\nobserved = 'sh test.sh'";
    let site = Site::new(&one_phase("", most)).script(&work("{ bash = 'sh test.sh' }, { verdict = 'pass' }"));
    site.run().exits(0);
    assert!(site.prompts()[0].len() < 450, "{}", site.prompts()[0]);
    site.sh("git clean -fdxq; claude -p 'Do the work.' --output-format stream-json --verbose");
    let text = |request: &Value| {
        let said =
            blocks(&request["body"]).into_iter().filter_map(|block| Some(block["text"].as_str()?.to_owned()));
        String::from_iter(said)
    };
    let requests = site.requests();
    let (ours, bare) = (text(&requests[0]), text(requests.last().unwrap()));
    // English has some four bytes to a token, and this allows for three.
    assert!(ours.len() < bare.len() + 900, "{} against {}", ours.len(), bare.len());
}
