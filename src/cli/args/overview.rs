//! The list of commands in `--help`, grouped by what they are for.

use clap::CommandFactory;
use clap::builder::StyledStr;

use super::Cli;

const GROUPS: [(&str, &[&str]); 9] = [
    ("Everyday commands", &["run", "status", "diff", "resume", "verify", "gate"]),
    ("From issues to merged work", &["backlog", "follow", "land"]),
    ("Getting started", &["demo", "init", "doctor", "lint", "graph"]),
    ("Watching runs", &["list", "logs", "report", "serve", "sessions"]),
    ("Steering a run", &["approve", "reject", "send", "attach", "stop", "label"]),
    ("After a run", &["undo", "clean", "export", "import"]),
    ("Single tasks and agents", &["ask", "agents", "pool", "mcp"]),
    ("Clusters", &["worker"]),
    ("Reference", &["schema", "completions", "man"]),
];

/// Clap can put options under headings, but not commands. So the list is written into its template.
pub fn command() -> clap::Command {
    let command = Cli::command();
    let (header, literal) = (*command.get_styles().get_header(), *command.get_styles().get_literal());
    let mut template = String::from("{about-with-newline}\n{usage-heading} {usage}\n\n");
    for (heading, names) in GROUPS {
        template += &format!("{header}{heading}:{header:#}\n");
        for subcommand in names.iter().filter_map(|name| command.find_subcommand(name)) {
            let about = subcommand.get_about().map(StyledStr::to_string).unwrap_or_default();
            template += &format!("  {literal}{:<11}{literal:#}  {about}\n", subcommand.get_name());
        }
        template += "\n";
    }
    template += &format!("{header}Options:{header:#}\n{{options}}{{after-help}}");
    command.help_template(template)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_command_is_in_exactly_one_group() {
        let command = Cli::command();
        let mut all = Vec::from_iter(
            command.get_subcommands().filter(|it| !it.is_hide_set()).map(clap::Command::get_name),
        );
        let mut listed = GROUPS.map(|(_, names)| names).concat();
        all.sort_unstable();
        listed.sort_unstable();
        assert_eq!(listed, all);
    }
}
