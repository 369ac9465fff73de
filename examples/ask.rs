//! One task, streamed: `cargo run --example ask -- "Fix the leap year bug" "cargo test"`.

use std::process::ExitCode;

use autopilot::{Autopilot, Event, Status, Task};

fn main() -> Result<ExitCode, autopilot::Error> {
    autopilot::init();
    let mut arguments = std::env::args().skip(1);
    let mut task = Task::new(arguments.next().unwrap_or_default()).budget_usd(2.0);
    if let Some(command) = arguments.next() {
        task = task.check(&command);
    }

    let mut run = Autopilot::at(".").start(task)?;
    for event in &mut run {
        if let Event::Text(text) = event {
            print!("{text}");
        }
    }
    let outcome = run.wait();
    println!("{}, verified: {}, changed: {:?}", outcome.status, outcome.verified, outcome.files_changed);
    Ok(if outcome.status == Status::Passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
