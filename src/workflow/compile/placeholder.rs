//! What to write in place of a template's `{{ … }}` in a command, which is no template.

use crate::workflow::{input_variable, output_variable};

/// The advice for the first of our placeholders in `command`. Braces alone are no fault: `docker ps --format '{{.ID}}'`
/// is a fine command.
pub fn advice(command: &str) -> Option<String> {
    pattern!(r"(?s)\{\{(.*?)\}\}").captures_iter(command).find_map(|found| {
        let whole = found.get(0)?;
        let (before, after) = (&command[..whole.start()], &command[whole.end()..]);
        let replacement = replacement(found[1].trim(), before, after)?;
        let is_quoted = before.matches('\'').count() % 2 == 1;
        let quotes = if is_quoted { ", outside the single quotes" } else { "" };
        Some(format!("in place of `{}`, use {replacement}{quotes}", whole.as_str()))
    })
}

fn replacement(name: &str, before: &str, after: &str) -> Option<String> {
    let variable = match name {
        "goal" => return Some(r#""$(cat "$AUTOPILOT_GOAL_FILE")""#.to_owned()),
        "run.dir" => return Some(r#""e2e-evidence/$AUTOPILOT_RUN_ID""#.to_owned()),
        "run.id" => "AUTOPILOT_RUN_ID".to_owned(),
        "phase.dir" => "AUTOPILOT_PHASE_DIR".to_owned(),
        "phase.name" => "AUTOPILOT_PHASE".to_owned(),
        "item" => "AUTOPILOT_ITEM".to_owned(),
        _ if let Some(input) = name.strip_prefix("inputs.") => return Some(for_input(input, before, after)),
        _ => {
            let (phase, output) = name.strip_prefix("outputs.")?.split_once('.')?;
            output_variable(phase, output)
        }
    };
    Some(format!("\"${variable}\""))
}

/// An input may hold a whole command line, which the shell would take for the name of a program.
fn for_input(name: &str, before: &str, after: &str) -> String {
    let value = format!("\"${}\"", input_variable(name));
    let starts_a_command =
        pattern!(r"(?:^|[;&|(!\n]|(?:^|[;\s])(?:if|while|until|then|do|else)\s)\s*$").is_match(before);
    let is_a_whole_word =
        pattern!(r"(?:^|[\s;&|(])$").is_match(before) && pattern!(r"^(?:$|[\s;&|)<>])").is_match(after);
    match (is_a_whole_word, starts_a_command) {
        (true, true) => format!("eval {value}"),
        (true, false) => format!("{value}, or sh -c {value} if the input is a command to run"),
        (false, _) => value,
    }
}

#[cfg(test)]
mod tests {
    use super::advice;

    #[test]
    fn the_advice_fits_the_place_of_the_placeholder() {
        let (evaluated, plain) = ("eval \"$AUTOPILOT_INPUT_T\"", "use \"$AUTOPILOT_INPUT_T\"");
        let in_a_shell = "sh -c \"$AUTOPILOT_INPUT_T\" if the input is a command to run";
        for (command, end) in [
            ("{{ inputs.t }}", evaluated),
            ("make && {{inputs.t}} -x", evaluated),
            ("if {{ inputs.t }}; then :; fi", evaluated),
            ("timeout 60 {{ inputs.t }}", in_a_shell),
            ("CI=1 {{ inputs.t }}", in_a_shell),
            ("echo to-do {{ inputs.t }}", in_a_shell),
            ("{{ inputs.t }}/run.sh", plain),
            ("x --name={{ inputs.t }}", plain),
            ("echo '{{ inputs.t }}'", "outside the single quotes"),
            ("ls {{ run.dir }}", "\"e2e-evidence/$AUTOPILOT_RUN_ID\""),
        ] {
            assert!(advice(command).unwrap().ends_with(end), "{command}: {:?}", advice(command));
        }
        assert_eq!(advice("docker ps --format '{{.ID}}'"), None);
    }
}
