//! One conversation that passes through three agents: `cargo run --example session -- "Add a --quiet flag"`.
//! With the id of an earlier one after the goal, it goes on with that.

use autopilot::{Autopilot, Status, Task};

fn main() -> Result<(), autopilot::Error> {
    autopilot::init();
    let goal = std::env::args().nth(1).unwrap_or_default();
    let autopilot = Autopilot::at(".");
    let mut session = match std::env::args().nth(2) {
        Some(id) => autopilot.resume_session(&id),
        None => autopilot.session(),
    };
    for (agent, prompt) in [
        ("architect", format!("Plan this, in your answer: {goal}")),
        ("implementer", "Carry that plan out.".to_owned()),
        ("code-reviewer", "Review the change.".to_owned()),
    ] {
        let outcome = session.ask(Task::new(prompt).agent(agent).budget_usd(2.0))?;
        println!("{agent}, in {}: {}", outcome.session_id.unwrap_or_default(), outcome.summary);
        if outcome.status != Status::Passed {
            break;
        }
    }
    Ok(())
}
