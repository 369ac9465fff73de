use std::fs;
use std::path::Path;
use std::sync::Arc;

use chrono::DateTime;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::line::Chain;
use super::{Blobs, Error, FILE, Journal, read};
use crate::engine::{AgentEvent, Body, Event, Record, Scope, TurnEvent};
use crate::evidence::Report;
use crate::secrets::Secrets;

fn journal_of(texts: &[String]) -> (Vec<u8>, Vec<Record>) {
    let (mut bytes, mut chain, mut records) = (Vec::new(), Chain::default(), Vec::new());
    for text in texts {
        let event = Event::warning(text.clone());
        records.push(Record {
            seq: chain.records + 1,
            at: DateTime::UNIX_EPOCH,
            scope: Scope::default(),
            event,
        });
        let line;
        (line, chain) = chain.extended(&records[records.len() - 1]);
        bytes.extend(line);
    }
    (bytes, records)
}

fn recover(bytes: &[u8]) -> Result<Vec<Record>, Error> {
    let mut records = Vec::new();
    Chain::recover(bytes, Path::new(FILE), |record| records.push(record)).map(|_| records)
}

fn lines_in(bytes: &[u8]) -> usize {
    bytes.iter().filter(|&&byte| byte == b'\n').count()
}

fn open(dir: &Path) -> Journal {
    Journal::open(dir, Arc::new(Secrets::new(&["S".into()], [("S".into(), "hunter2".into())])), drop).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_cut_at_any_byte_keeps_exactly_the_whole_records(texts in prop::collection::vec("(?s).{0,12}", 1..5)) {
        let (bytes, records) = journal_of(&texts);
        for cut in 0..=bytes.len() {
            prop_assert_eq!(&recover(&bytes[..cut]).unwrap()[..], &records[..lines_in(&bytes[..cut])]);
        }
    }

    #[test]
    fn a_changed_byte_is_never_read_as_a_record(texts in prop::collection::vec(".{0,12}", 3..5), flip in 1..=255u8) {
        let (bytes, records) = journal_of(&texts);
        for at in 0..bytes.len() {
            let mut damaged = bytes.clone();
            damaged[at] ^= flip;
            let line = lines_in(&bytes[..at]);
            match recover(&damaged) {
                Err(Error::Damaged { line: found, .. }) => prop_assert_eq!(found, line as u64 + 1),
                // Only in what has become the last line can damage pass for a tear.
                outcome => {
                    prop_assert_eq!(lines_in(&damaged[at..damaged.len() - 1]), 0);
                    prop_assert_eq!(&outcome.unwrap()[..], &records[..line]);
                }
            }
        }
    }
}

#[test]
fn a_record_that_is_missing_or_out_of_place_is_damage() {
    let (bytes, _) = journal_of(&["a", "b", "c", "d"].map(String::from));
    let lines: Vec<&[u8]> = bytes.split_inclusive(|&byte| byte == b'\n').collect();
    for order in [&[0, 2, 3][..], &[0, 2, 1, 3], &[0, 0, 1]] {
        let shuffled: Vec<u8> = order.iter().flat_map(|&index| lines[index]).copied().collect();
        assert!(matches!(recover(&shuffled), Err(Error::Damaged { line: 2, .. })), "{order:?}");
    }
}

#[test]
fn appending_after_a_tear_goes_on_from_the_last_whole_record() {
    let dir = tempfile::tempdir().unwrap();
    let (bytes, mut records) = journal_of(&["a", "b"].map(String::from));
    fs::write(dir.path().join(FILE), &bytes[..bytes.len() - 9]).unwrap();
    records[1] = open(dir.path())
        .append(DateTime::UNIX_EPOCH, Scope::default(), Event::Turn(TurnEvent::Paused))
        .unwrap();
    assert_eq!(recover(&fs::read(dir.path().join(FILE)).unwrap()).unwrap(), records);
}

#[test]
fn a_large_message_becomes_a_blob_without_its_secrets() {
    let dir = tempfile::tempdir().unwrap();
    let message = Event::Agent(AgentEvent::Message {
        tag: "user".into(),
        body: Body::Text("x".repeat(50_000) + "hunter2"),
    });
    let record = open(dir.path()).append(DateTime::UNIX_EPOCH, Scope::default(), message).unwrap();
    let Event::Agent(AgentEvent::Message { body: Body::Blob(digest), .. }) = record.event else {
        panic!("it stayed inline")
    };
    assert!(Blobs::new(dir.path()).get(&digest).unwrap().ends_with(b"xx[redacted]"));
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let rest = b"\",\"event\":\"run.start\",\"data\":{\"format\":99}}\n";
    let hash = blake3::Hasher::new().update(&[0; 32]).update(rest).finalize();
    let line = [b"{\"hash\":\"", hash.to_hex().as_bytes(), rest].concat();
    assert!(matches!(recover(&line), Err(Error::TooNew { format: 99, .. })));
}

#[test]
fn the_stored_journal_of_format_1_opens_whole() {
    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/formats/journal-1");
    let mut records = 0;
    read(&dir, |_| records += 1).unwrap();
    assert_eq!(records, lines_in(&fs::read(dir.join(FILE)).unwrap()));
    let report = Report::read(&dir).unwrap().unwrap();
    assert!(report.verified);
    assert_eq!(Vec::from_iter(report.phases.iter().map(|phase| phase.attempts)), [1, 1, 2, 1, 1, 1]);
}
