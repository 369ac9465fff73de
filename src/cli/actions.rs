//! Annotations and the job summary, under GitHub Actions. Anywhere else these do nothing.

use std::fs::File;
use std::io::Write;

use crate::text;

fn is_on() -> bool {
    std::env::var_os("GITHUB_ACTIONS").is_some_and(|value| value == "true")
}

/// The runner obeys commands that it finds in a job's output, so no text of an agent's may look like one.
pub fn defused(output: &str) -> std::borrow::Cow<'_, str> {
    if is_on() {
        pattern!(r"(?m)(^\s*:)(:)|(##)(\[)").replace_all(output, "$1$3\u{200b}$2$4")
    } else {
        output.into()
    }
}

/// `level` is `error`, `warning` or `notice`.
pub fn annotate(level: &str, file: Option<&str>, message: &str) {
    annotate_lines(level, file, None, message);
}

/// `lines` are the first and the last.
pub fn annotate_lines(level: &str, file: Option<&str>, lines: Option<(usize, usize)>, message: &str) {
    if is_on() {
        let data = |text: &str| defused(&text::printable(text)).replace('%', "%25").replace('\n', "%0A");
        let file = file
            .map(|path| format!(",file={}", data(path).replace(':', "%3A").replace(',', "%2C")))
            .unwrap_or_default();
        let lines = lines.map(|(first, last)| format!(",line={first},endLine={last}")).unwrap_or_default();
        let _ = writeln!(std::io::stderr(), "::{level} title=autopilot{file}{lines}::{}", data(message));
    }
}

pub fn summarise(markdown: &str) {
    if let Some(path) = std::env::var_os("GITHUB_STEP_SUMMARY").filter(|_| is_on()) {
        let _ = File::options()
            .create(true)
            .append(true)
            .open(path)
            .and_then(|mut file| writeln!(file, "{markdown}"));
    }
}
