//! Text on its way in from a user's file, and on its way out to a person.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

/// What stands in the place of a secret.
pub const MASK: &str = "[redacted]";

/// The most that autopilot reads of a workflow, prompt, goal or script.
pub const MAX_FILE_BYTES: u64 = 2 << 20;

/// Reads a file that a person wrote. A byte order mark is honoured, and every line ending becomes LF.
pub fn read(path: &Path) -> io::Result<String> {
    read_from(File::open(path)?)
}

pub fn read_from(reader: impl Read) -> io::Result<String> {
    let mut bytes = Vec::new();
    reader.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other(format!("it is larger than {} MiB", MAX_FILE_BYTES >> 20)));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.replace("\r\n", "\n").replace('\r', "\n")),
        (_, _, true) => Err(io::Error::other("it is not UTF-8 text; save it as UTF-8")),
    }
}

/// Drops whatever a terminal would obey instead of showing. Newlines and tabs stay.
pub fn printable(text: &str) -> String {
    if !text.contains(is_unprintable) {
        return text.to_owned();
    }
    // Line by line, so that an escape sequence left open swallows one line at most.
    let lines: Vec<String> = text
        .split('\n')
        .map(|line| line.split('\t').map(strip_ansi_escapes::strip_str).collect::<Vec<_>>().join("\t"))
        .collect();
    lines.join("\n").replace(is_unprintable, "")
}

/// For what a person is asked to allow: nothing is dropped, and what would not show is spelled out.
pub fn unmasked(text: &str) -> String {
    text.chars().map(|c| if is_unprintable(c) { c.escape_default().to_string() } else { c.into() }).collect()
}

/// Whether `c` is a control character, or one that reorders the text around it.
pub fn is_unprintable(c: char) -> bool {
    (c.is_control() && !matches!(c, '\n' | '\t'))
        || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// One printable line of at most `width` characters.
pub fn one_line(text: &str, width: usize) -> String {
    clip(&printable(text).split_whitespace().collect::<Vec<_>>().join(" "), width)
}

pub fn clip(text: &str, width: usize) -> String {
    match text.chars().nth(width) {
        Some(_) => text.chars().take(width.saturating_sub(1)).chain(['…']).collect(),
        None => text.to_owned(),
    }
}

/// Whether `stored` is `original`, perhaps with some secrets in it masked.
pub fn is_masked_form(stored: &str, original: &str) -> bool {
    let parts = Vec::from_iter(stored.split(MASK));
    let [first, between @ .., last] = parts.as_slice() else { return stored == original };
    let middle = original.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    middle
        .and_then(|middle| between.iter().try_fold(middle, |rest, part| Some(rest.split_once(part)?.1)))
        .is_some()
}

/// The last `count` lines, each clipped to a readable length.
pub fn tail(text: &str, count: usize) -> String {
    let mut lines: Vec<String> =
        text.trim_end().lines().rev().take(count).map(|line| clip(line, 300)).collect();
    lines.reverse();
    lines.join("\n")
}

/// The first few names, and how many more there are.
pub fn some_of<T: AsRef<str>>(names: &[T], most: usize) -> String {
    let shown = names.iter().take(most).map(AsRef::as_ref).collect::<Vec<_>>().join(", ");
    match names.len().saturating_sub(most) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// The same for paths.
pub fn some_paths<T: AsRef<Path>>(paths: &[T], most: usize) -> String {
    some_of(&Vec::from_iter(paths.iter().map(|path| path.as_ref().to_string_lossy())), most)
}

/// `1 test`, `2 tests`.
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    match number.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        number => format!("{number} {noun}s"),
    }
}

/// `0.4s`, `42s`, `3m 5s`.
pub fn duration(span: Duration) -> String {
    if span < Duration::from_secs(10) && span.subsec_millis() > 0 {
        return format!("{:.1}s", span.as_secs_f64());
    }
    humantime::format_duration(Duration::from_secs(span.as_secs())).to_string()
}

/// For text that is stored, and read in any zone. A page turns this form into its reader's own.
pub fn time_of_day(time: chrono::DateTime<chrono::Utc>) -> String {
    time.format("%Y-%m-%d %H:%M UTC").to_string()
}

/// The words that say what a text is about, in lower case.
pub fn keywords(text: &str) -> impl Iterator<Item = String> + use<> {
    const COMMON: &str = "a about after all also an and any are as at be been before but by can could did do does for from \
        had has have how i if in into is it its just me my no not of on or our out please should so some than that the their \
        them then there these they this to up us use was we were what when where which who why will with would you your";
    static SET: LazyLock<BTreeSet<&str>> = LazyLock::new(|| COMMON.split_whitespace().collect());
    let words = text.split(|c: char| !c.is_alphanumeric()).map(str::to_lowercase);
    Vec::from_iter(words.filter(|word| word.len() > 1 && !SET.contains(word.as_str()))).into_iter()
}

/// The candidate that `word` is most likely a slip for.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = clip(word, 100).to_lowercase();
    let distance = |candidate: &str| strsim::damerau_levenshtein(&word, &candidate.to_lowercase());
    let best = candidates.into_iter().min_by_key(|candidate| distance(candidate))?;
    (distance(best) <= word.len().max(best.len()).div_ceil(3)).then_some(best)
}

/// A near miss if there is one, else what there is to choose from.
pub fn suggest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let candidates: Vec<&str> = candidates.into_iter().collect();
    match nearest(word, candidates.iter().copied()) {
        Some(near) => format!("did you mean `{near}`?"),
        None if candidates.is_empty() => "there are none to choose from".to_owned(),
        None => {
            let quoted: Vec<String> = candidates.iter().map(|name| format!("`{name}`")).collect();
            format!("expected one of {}", some_of(&quoted, 12))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let utf16: Vec<u8> = "\u{feff}é\r\nb\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in ["é\nb\n".as_bytes(), "\u{feff}é\r\nb\r\n".as_bytes(), &utf16] {
            assert_eq!(read_from(bytes).unwrap(), "é\nb\n");
        }
    }

    #[test]
    fn other_encodings_and_endless_input_are_refused() {
        assert!(read_from(&b"caf\xe9"[..]).unwrap_err().to_string().contains("not UTF-8"));
        assert!(read_from(io::repeat(b'a')).unwrap_err().to_string().contains("larger than 2 MiB"));
    }

    #[test]
    fn control_sequences_do_not_survive() {
        assert_eq!(printable("a\x1b[2Jb\x1b]0;title\x07c\r\u{9b}\u{202e}\td\n\x1b]open\ne"), "abc\td\n\ne");
    }

    #[test]
    fn only_a_near_miss_is_suggested() {
        assert_eq!(suggest("exeucte", ["plan", "execute"]), "did you mean `execute`?");
        assert_eq!(suggest("PLAN", ["plan", "execute"]), "did you mean `plan`?");
        assert_eq!(suggest("ship", ["plan", "execute"]), "expected one of `plan`, `execute`");
    }
}
