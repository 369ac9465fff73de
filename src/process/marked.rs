//! Finds a program's descendants where the kernel does not hand orphans to the guardian, as on macOS.
//!
//! The program gets an environment variable with a unique name, which its descendants inherit whatever process group or
//! session they move to. One that clears its environment, or whose environment the system hides, is not found.

use std::ffi::OsString;
use std::process::Command;

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};

/// A descendant may start another one just before it is killed.
const MOST_ROUNDS: usize = 10;

pub struct Mark(OsString);

impl Mark {
    pub fn put_on(command: &mut Command) -> Self {
        let name = format!("AP_GUARDIAN_{}", uuid::Uuid::new_v4().simple());
        command.env(&name, "1");
        Self(format!("{name}=1").into())
    }

    pub fn kill_all(&self) {
        let with_environment = ProcessRefreshKind::nothing().without_tasks().with_environ(UpdateKind::Always);
        for _ in 0..MOST_ROUNDS {
            let Ok(mut system) = System::new() else { return };
            system.refresh_processes_specifics(ProcessesToUpdate::All, true, with_environment);
            let marked = system.processes().values().filter(|process| process.environ().contains(&self.0));
            if marked.filter(|process| process.kill()).count() == 0 {
                return;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Read};
    use std::process::Stdio;

    use super::*;

    #[test]
    fn an_orphan_in_a_group_of_its_own_is_killed_and_another_programs_process_is_not() {
        let mut bystander = Command::new("sleep");
        let other_mark = Mark::put_on(bystander.arg("60"));
        let mut bystander = bystander.spawn().unwrap();

        let mut shell = Command::new("bash");
        shell.args(["-c", "set -m; (echo ready; sleep 60; echo survived) &"]).stdout(Stdio::piped());
        let mark = Mark::put_on(&mut shell);
        let mut shell = shell.spawn().unwrap();
        let (mut output, mut printed) = (BufReader::new(shell.stdout.take().unwrap()), String::new());
        output.read_line(&mut printed).unwrap();
        shell.wait().unwrap();

        mark.kill_all();
        output.read_to_string(&mut printed).unwrap();
        assert_eq!((printed.as_str(), bystander.try_wait().unwrap()), ("ready\n", None));
        other_mark.kill_all();
        assert!(!bystander.wait().unwrap().success());
    }
}
