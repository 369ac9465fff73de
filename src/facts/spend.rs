//! Tokens and dollars. Money is a whole number, so parts add up exactly in any order.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::AddAssign;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const PARTS_PER_DOLLAR: f64 = 1e9;

/// US dollars.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(from = "f64", into = "f64")]
pub struct Usd(u64);

impl From<f64> for Usd {
    fn from(dollars: f64) -> Self {
        Self((dollars * PARTS_PER_DOLLAR).round() as u64)
    }
}

impl From<Usd> for f64 {
    fn from(amount: Usd) -> Self {
        amount.0 as f64 / PARTS_PER_DOLLAR
    }
}

impl AddAssign for Usd {
    fn add_assign(&mut self, other: Self) {
        self.0 = self.0.saturating_add(other.0);
    }
}

impl fmt::Display for Usd {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dollars = f64::from(*self);
        let digits = if dollars > 0.0 && dollars < 0.1 { 4 } else { 2 };
        out.pad(&format!("${dollars:.digits$}"))
    }
}

/// Tokens, by how they are billed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Tokens {
    /// Sent, and neither read from the cache nor written to it.
    pub input: u64,
    /// Written by the model.
    pub output: u64,
    /// Read from the prompt cache.
    pub cache_read: u64,
    /// Written to it.
    pub cache_write: u64,
}

/// US dollars for a million tokens.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Prices {
    /// The price of a million input tokens.
    pub input: f64,
    /// The price of a million output tokens.
    pub output: f64,
    /// The price of a million tokens that are read from the cache. Default: that of `input`.
    pub cache_read: Option<f64>,
    /// The price of a million tokens that are written to the cache. Default: that of `input`.
    pub cache_write: Option<f64>,
}

impl Prices {
    fn all(self) -> [f64; 4] {
        [
            self.input,
            self.output,
            self.cache_read.unwrap_or(self.input),
            self.cache_write.unwrap_or(self.input),
        ]
    }

    pub fn are_sound(self) -> bool {
        self.all().iter().all(|price| (0.0..=1e6).contains(price))
    }

    pub fn of(self, Tokens { input, output, cache_read, cache_write }: Tokens) -> Usd {
        let parts = [input, output, cache_read, cache_write].into_iter().zip(self.all());
        parts.map(|(tokens, price)| tokens as f64 * price / 1e6).sum::<f64>().into()
    }
}

impl AddAssign for Tokens {
    fn add_assign(&mut self, other: Self) {
        *self = self.zip(other, u64::saturating_add);
    }
}

impl Tokens {
    /// All four.
    pub fn total(self) -> u64 {
        [self.output, self.cache_read, self.cache_write].into_iter().fold(self.input, u64::saturating_add)
    }

    /// An agent that reports nothing has not used none.
    pub(crate) fn in_words(self, has_cost: bool) -> String {
        if self.total() == 0 && !has_cost {
            "tokens unknown".to_owned()
        } else {
            format!("{} tokens", self.total())
        }
    }

    /// What these have more than `other`, of each kind.
    pub(crate) fn beyond(self, other: Self) -> Self {
        self.zip(other, u64::saturating_sub)
    }

    fn zip(self, other: Self, join: fn(u64, u64) -> u64) -> Self {
        Self {
            input: join(self.input, other.input),
            output: join(self.output, other.output),
            cache_read: join(self.cache_read, other.cache_read),
            cache_write: join(self.cache_write, other.cache_write),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Spend {
    /// Null if the cost of any part is not known.
    pub cost_usd: Option<Usd>,
    /// What budgets count: the cost or, where the agent has no price for a model, its guess.
    pub counted_usd: Usd,
    pub tokens: Tokens,
}

impl Default for Spend {
    fn default() -> Self {
        Self { cost_usd: Some(Usd(0)), counted_usd: Usd(0), tokens: Tokens::default() }
    }
}

impl AddAssign for Spend {
    fn add_assign(&mut self, other: Self) {
        self.cost_usd = self.cost_usd.zip(other.cost_usd).map(|(a, b)| Usd(a.0.saturating_add(b.0)));
        self.counted_usd += other.counted_usd;
        self.tokens += other.tokens;
    }
}

impl Spend {
    pub fn tokens_in_words(&self) -> String {
        self.tokens.in_words(self.cost_usd.is_some())
    }
}

impl fmt::Display for Spend {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.cost_usd {
            Some(cost) => cost.fmt(out),
            None => out.pad("cost unknown"),
        }
    }
}

/// Spend by model.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Usage(pub BTreeMap<String, Spend>);

impl Usage {
    pub fn total(&self) -> Spend {
        let mut total = Spend::default();
        for &spend in self.0.values() {
            total += spend;
        }
        total
    }

    /// What this running total has gained on an earlier one. A total that fell has gained nothing.
    pub fn since(&self, earlier: &Self) -> Self {
        let gains = self.0.iter().filter_map(|(model, now)| {
            let before = earlier.0.get(model).copied().unwrap_or_default();
            let dollars = Usd(now.counted_usd.0.saturating_sub(before.counted_usd.0));
            let tokens = now.tokens.beyond(before.tokens);
            let gain = Spend { cost_usd: now.cost_usd.and(Some(dollars)), counted_usd: dollars, tokens };
            (tokens.total() > 0 || dollars.0 > 0).then(|| (model.clone(), gain))
        });
        Self(gains.collect())
    }
}

impl AddAssign<&Self> for Usage {
    fn add_assign(&mut self, other: &Self) {
        for (model, &spend) in &other.0 {
            *self.0.entry(model.clone()).or_default() += spend;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn usage(cost: Option<f64>, output: u64) -> Usage {
        let spend = Spend {
            cost_usd: cost.map(Usd::from),
            counted_usd: cost.unwrap_or(0.0).into(),
            tokens: Tokens { output, ..Tokens::default() },
        };
        Usage([("m".to_owned(), spend)].into())
    }

    #[test]
    fn running_totals_become_exact_shares() {
        assert_eq!(usage(Some(0.25), 25).since(&usage(Some(0.10), 10)), usage(Some(0.15), 15));
        assert_eq!(usage(Some(0.10), 10).since(&usage(Some(0.25), 25)), Usage::default());
    }

    #[test]
    fn an_unknown_part_makes_the_sum_unknown() {
        let mut sum = usage(Some(0.1), 1);
        sum += &usage(None, 2);
        assert_eq!((sum.total().cost_usd, sum.total().tokens.output), (None, 3));
    }
}
