//! List prices, for what a session file has only the tokens of. They are what Claude Code 2.1.358 reckons with.

use crate::facts::{Prices, Tokens};

/// Dollars for a million tokens of input, and for a million that are read from the cache.
const TIERS: &[(&[&str], f64, f64)] = &[
    (&["haiku-5-5"], 0.1, 0.01),
    (&["3-5-haiku"], 0.8, 0.08),
    (&["haiku-4-5"], 1.0, 0.1),
    (&["sonnet-5-5", "sonnet-5-6"], 2.0, 0.1),
    (&["sonnet-5"], 2.0, 0.2),
    (&["3-7-sonnet", "sonnet-4", "sonnet-4-0", "sonnet-4-5", "sonnet-4-6"], 3.0, 0.3),
    (&["opus-5-5", "opus-5-6"], 4.0, 0.2),
    (&["opus-4-5", "opus-4-6", "opus-4-7", "opus-4-8", "opus-5"], 5.0, 0.5),
    (&["fable-5-2", "mythos-5-2"], 8.0, 0.2),
    (&["fable-5-1", "mythos-5-1"], 10.0, 0.25),
    (&["fable-5", "mythos-5"], 10.0, 1.0),
    (&["opus-4", "opus-4-0", "opus-4-1"], 15.0, 1.5),
];

/// How many times the usual price a response costs, going by the size of its request.
pub fn surcharge(model: &str, used: Tokens) -> u64 {
    if model.contains("claude-haiku-5-5") && used.total() - used.output > 100_000 { 5 } else { 1 }
}

/// A model that is not listed has none: a newer one of a family may cost anything.
/// `for_an_hour` is the share of the cache's writes that are kept so long.
pub fn of(model: &str, for_an_hour: f64) -> Option<Prices> {
    let name = pattern!(r"claude-([a-z]+(?:-\d{1,2}\b)+|\d-\d-[a-z]+)").captures(model)?.get(1)?.as_str();
    let &(_, input, cache_read) = TIERS.iter().find(|(names, ..)| names.contains(&name))?;
    Some(Prices {
        input,
        output: input * 5.0,
        cache_read: Some(cache_read),
        cache_write: Some(input * (1.25 + 0.75 * for_an_hour)),
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_model_is_known_with_a_date_or_a_provider_and_a_newer_one_is_not_guessed_at() {
        let models = [
            "claude-opus-4-20250514",
            "us.anthropic.claude-opus-4-5-20251101-v1:0",
            "claude-opus-5-9",
            "gpt",
        ];
        assert_eq!(
            models.map(|it| super::of(it, 0.0).map(|it| it.input)),
            [Some(15.0), Some(5.0), None, None]
        );
    }
}
