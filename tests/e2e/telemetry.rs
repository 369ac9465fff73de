//! OTLP traces, as a receiver on loopback gets them.

use std::collections::BTreeMap;
use std::net::TcpListener;

use serde_json::{Value, json};

use crate::site::{BREAK, MEND, Site, assert_has, assert_lacks, one_phase, turn};

fn varint(bytes: &mut &[u8]) -> u64 {
    let own = bytes.split_off(..=bytes.iter().position(|byte| byte & 0x80 == 0).unwrap()).unwrap();
    own.iter().rev().fold(0, |sum, byte| sum << 7 | u64::from(byte & 0x7f))
}

/// The values of one field of a protobuf message.
fn field(mut bytes: &[u8], number: u64) -> Vec<&[u8]> {
    let mut found = Vec::new();
    while !bytes.is_empty() {
        let key = varint(&mut bytes);
        let length = match key & 7 {
            0 => bytes.iter().position(|byte| byte & 0x80 == 0).unwrap() + 1,
            1 => 8,
            2 => varint(&mut bytes) as usize,
            _ => 4,
        };
        found.extend(bytes.split_off(..length).filter(|_| key >> 3 == number));
    }
    found
}

struct Span {
    name: String,
    id: Vec<u8>,
    parent: Vec<u8>,
    attributes: BTreeMap<String, Value>,
}

/// The field numbers are those of `opentelemetry/proto/trace/v1/trace.proto`.
fn spans(request: &[u8]) -> Vec<Span> {
    let text = |bytes: Vec<&[u8]>| String::from_utf8(bytes.concat()).unwrap();
    let value = |any: &[u8]| match (field(any, 3).pop(), field(any, 4).pop()) {
        (Some(mut integer), _) => json!(varint(&mut integer)),
        (_, Some(float)) => json!(f64::from_le_bytes(float.try_into().unwrap())),
        _ => json!(text(field(any, 1))),
    };
    let span = |span| Span {
        name: text(field(span, 5)),
        id: field(span, 2).concat(),
        parent: field(span, 4).concat(),
        attributes: field(span, 9).iter().map(|it| (text(field(it, 1)), value(field(it, 2)[0]))).collect(),
    };
    field(request, 1).into_iter().flat_map(|it| field(it, 2)).flat_map(|it| field(it, 2)).map(span).collect()
}

fn traced(site: Site) -> (Site, Vec<Span>, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let site = site
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", &format!("http://{}", listener.local_addr().unwrap()))
        .env("OTEL_EXPORTER_OTLP_HEADERS", "x-team=billing");
    let (sender, received) = std::sync::mpsc::channel();
    std::thread::spawn(move || while sender.send(crate::http::receive(&listener)).is_ok() {});
    site.autopilot("run 'Feed the parrot' --run-id r1").exits(0);
    let (mut all, mut raw) = (Vec::<Span>::new(), String::new());
    while !all.iter().any(|span| span.name.starts_with("run ")) {
        let (head, body) = received.recv_timeout(std::time::Duration::from_secs(60)).unwrap();
        assert_has(&head, "post /v1/traces");
        assert_has(&head, "x-team: billing");
        all.extend(spans(&body));
        raw += &String::from_utf8_lossy(&body);
    }
    (site, all, raw)
}

fn retried() -> Site {
    Site::new(&one_phase("name = 'mend'", "")).script(&(turn("work", 1, BREAK) + &turn("work", 2, MEND)))
}

#[test]
fn spans_nest_and_add_up_to_the_report_and_hold_no_text() {
    let (site, spans, raw) = traced(retried());
    let parent = |span: &Span| spans.iter().find(|it| it.id == span.parent).map_or("", |it| &it.name);
    let tool_and_attempt = [("execute_tool Bash", "attempt work"), ("attempt work", "phase work")];
    assert_eq!(
        Vec::from_iter(spans.iter().map(|span| (span.name.as_str(), parent(span)))),
        [tool_and_attempt, tool_and_attempt, [("phase work", "run mend"), ("run mend", "")]].concat()
    );
    let sum = |name: &str| spans.iter().filter_map(|span| span.attributes.get(name)?.as_f64()).sum::<f64>();
    let report = site.report();
    assert_eq!(sum("gen_ai.usage.output_tokens"), report["tokens"]["output"].as_f64().unwrap());
    assert!((sum("gen_ai.usage.cost") - report["cost_usd"].as_f64().unwrap()).abs() < 1e-9);
    for words in ["parrot", "Do the work", "leap.sh"] {
        assert_lacks(&raw, words);
    }
}

#[test]
fn text_is_sent_if_that_is_asked_for() {
    let (.., raw) = traced(retried().env("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true"));
    assert_has(&raw, "Do the work");
    assert_has(&raw, "git checkout leap.sh");
}

#[test]
fn a_receiver_that_hangs_up_changes_nothing() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || listener.incoming().for_each(drop));
    let site = Site::new("[[phase]]\nname = 'a'\nrun = 'true'").env("OTEL_EXPORTER_OTLP_ENDPOINT", &address);
    site.run().exits(0).says("traces");
}
