//! Several tasks at once, each to a branch: `cargo run --example parallel -- "Document a.rs" "Document b.rs"`.

use autopilot::{Autopilot, Task};

fn main() {
    autopilot::init();
    let tasks = std::env::args().skip(1).map(|prompt| Task::new(prompt).agent("implementer").budget_usd(2.0));
    for outcome in Autopilot::at(".").ask_all(tasks, 3) {
        match outcome {
            Ok(outcome) => {
                println!("{} {}", outcome.status, outcome.branch.as_deref().unwrap_or("no change"))
            }
            Err(refusal) => println!("refused: {refusal}"),
        }
    }
}
