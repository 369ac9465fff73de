//! The project's workflow, its events, and the gate: `cargo run --example workflow -- "Fix the leap year bug"`.

use autopilot::{Autopilot, Event, GateOptions, ResumeOptions, RunOptions, Status};

fn main() -> Result<(), autopilot::Error> {
    autopilot::init();
    let goal = std::env::args().nth(1).unwrap_or_default();
    let autopilot = Autopilot::at(".");

    let mut run = autopilot.run(RunOptions::new().goal(&goal))?;
    for event in &mut run {
        if let Event::Record { kind, phase: Some(phase), .. } = event
            && kind.starts_with("attempt.")
        {
            println!("{phase}: {kind}");
        }
    }
    let mut outcome = run.wait();
    if outcome.status == Status::Failed {
        println!("failed; once more, with fresh attempts");
        outcome =
            autopilot.resume(&outcome.run_id, ResumeOptions::new().note("Read the failure first."))?.wait();
    }
    println!("{}, cost by agent: {}", outcome.status, autopilot.report(&outcome.run_id)?["agents"]);
    println!("gate passed: {}", autopilot.gate(GateOptions::new().rerun())?.passed);
    Ok(())
}
