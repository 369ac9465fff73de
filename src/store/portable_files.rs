//! What of a run has to go to another machine, beside its trees. It is all put into the run's directory first.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::Path;

use walkdir::WalkDir;

use super::evidence::evidence_dir;
use super::places::workspace_for;
use crate::agent;
use crate::disk::{self, At};
use crate::error::HarnessError;
use crate::evidence::{self, Report};
use crate::facts::{Digest, NodePath, SessionId};
use crate::journal::Blobs;
use crate::secrets::Secrets;
use crate::workspace::Workspace;

const SESSIONS: &str = "sessions";
/// The files of the phases that are under way. The journal has them only once an attempt has been checked.
const PHASE_FILES: &str = "phase-files.json";

/// `name` is relative to the run's directory. Nothing else is written there on another machine's word.
pub fn is_portable(name: &str) -> bool {
    pattern!(r"^(?:journal\.jsonl|workflow(?:-[0-9]+)?\.json|ignore-rules\.json|agents\.json|phase-files\.json|goal\.txt|rehearsal\.toml|inbox/(?:(?:approval|call)-[0-9]+|request-[0-9]+-[0-9a-f]{32})\.json|blobs/[0-9a-f]{64}|sessions/(?:rollout-[0-9T-]+)?[0-9a-f-]{36}\.jsonl)$").is_match(name)
}

pub fn names(run_dir: &Path) -> Vec<String> {
    let paths = WalkDir::new(run_dir).into_iter().flatten().filter(|entry| entry.file_type().is_file());
    let names = paths.filter_map(|entry| Some(entry.path().strip_prefix(run_dir).ok()?.to_str()?.to_owned()));
    names.filter(|name| is_portable(name)).collect()
}

/// Says which of `sessions` have no file here.
pub fn pack<'a>(
    checkout: &Workspace,
    report: &Report,
    sessions: impl IntoIterator<Item = &'a SessionId>,
    secrets: &Secrets,
) -> Result<Vec<SessionId>, HarnessError> {
    let run_dir = checkout.run_dir(&report.run_id);
    let evidence = evidence_dir(checkout, report);
    let (blobs, mut files, mut missing) = (Blobs::new(&run_dir), BTreeMap::new(), Vec::new());
    for phase in report.running() {
        let dir = evidence.join(phase.name.dir()).join("files");
        files.insert(&phase.name, evidence::save_files(&dir, &blobs, secrets)?.files);
    }
    disk::replace(&run_dir.join(PHASE_FILES), serde_json::json!(files).to_string())?;
    for session in sessions {
        let Some(file) = agent::session_file(session) else {
            missing.push(session.clone());
            continue;
        };
        let mut source = BufReader::new(File::open(&file).at("read", &file)?);
        disk::replace_with(&run_dir.join(SESSIONS).join(file.file_name().unwrap_or_default()), |copy| {
            let mut line = Vec::new();
            // Its agent may be in the middle of the last line.
            while source.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
                copy.write_all(&secrets.redact_bytes(&std::mem::take(&mut line)))?;
            }
            Ok(())
        })?;
    }
    Ok(missing)
}

/// Removes the copies of sessions that the agent itself has on this machine.
pub fn remove_session_copies<'a>(run_dir: &Path, sessions: impl IntoIterator<Item = &'a SessionId>) {
    for file in sessions.into_iter().filter_map(agent::session_file) {
        let _ = fs::remove_file(run_dir.join(SESSIONS).join(file.file_name().unwrap_or_default()));
    }
}

/// Puts what [`pack`] has gathered where the run will look for it. A conversation that is here already stays as it is,
/// unless this machine's copy `is_stale`.
pub fn unpack(checkout: &Workspace, report: &Report, is_stale: bool) -> Result<(), HarnessError> {
    let (id, own) = (&report.run_id, workspace_for(checkout, report));
    let run_dir = checkout.run_dir(id);
    for file in fs::read_dir(run_dir.join(SESSIONS)).into_iter().flatten().flatten() {
        let place = agent::place_for_session(&file.file_name().to_string_lossy(), own.project());
        if is_stale || !place.exists() {
            disk::copy_whole(&file.path(), &place).at("write", &place)?;
        }
    }
    let files = fs::read(run_dir.join(PHASE_FILES)).ok().and_then(|json| serde_json::from_slice(&json).ok());
    let files: BTreeMap<NodePath, BTreeMap<String, Digest>> = files.unwrap_or_default();
    let evidence = own.record_dir(id);
    for (node, saved) in files.iter().filter(|(node, _)| disk::stays_inside(node.dir().as_ref())) {
        evidence::restore_files(&evidence.join(node.dir()).join("files"), saved, &Blobs::new(&run_dir))?;
    }
    Ok(())
}
