//! Ranks parts against a request by their words: BM25 over stems, with a name worth more than a text.

use std::collections::{BTreeMap, BTreeSet};

use rust_stemmers::{Algorithm, Stemmer};

use super::Part;
use crate::text;

/// The weight of a word in a part's name, description and text, and how much each field's length counts against it.
const FIELDS: [(f64, f64); 3] = [(3.0, 0.3), (1.0, 0.6), (0.35, 0.75)];
/// How soon more of one word stops adding to the score.
const SATURATION: f64 = 1.2;
/// A long prompt touches on everything, so only its start counts.
const TEXT_CHARACTERS: usize = 4000;
/// With few parts installed, no word looks rare. Rarity is judged as if there were at least this many.
const FEWEST_PARTS: usize = 60;

pub struct Match {
    pub score: f64,
    /// The words of the request that the part has.
    pub words: Vec<String>,
}

/// Each word that says something, by its stem.
pub fn terms(text: &str) -> impl Iterator<Item = (String, String)> {
    let stemmer = Stemmer::create(Algorithm::English);
    text::keywords(text).map(move |word| (stemmer.stem(&word).into_owned(), word))
}

/// One for each of `parts`, in their order.
pub fn matches(parts: &[Part], request: &str) -> Vec<Match> {
    let wanted: BTreeMap<String, String> = terms(request).collect();
    let counted: Vec<[(f64, BTreeMap<String, f64>); 3]> = parts
        .iter()
        .map(|part| {
            [&part.name, &part.description, &part.text].map(|field| {
                let (mut length, mut counts) = (0.0, BTreeMap::new());
                for (stem, _) in terms(&text::clip(field, TEXT_CHARACTERS)) {
                    length += 1.0;
                    if wanted.contains_key(&stem) {
                        *counts.entry(stem).or_default() += 1.0;
                    }
                }
                (length, counts)
            })
        })
        .collect();
    let usual = [0, 1, 2].map(|field| counted.iter().map(|it| it[field].0).sum::<f64>() / parts.len() as f64);
    let weighted = counted.iter().map(|fields| {
        let mut weights: BTreeMap<&String, f64> = BTreeMap::new();
        for (((length, counts), (weight, pull)), usual) in fields.iter().zip(FIELDS).zip(usual) {
            for (stem, count) in counts {
                *weights.entry(stem).or_default() += weight * count / (1.0 - pull + pull * length / usual);
            }
        }
        weights
    });
    let weighted = Vec::from_iter(weighted);
    let mut holders: BTreeMap<&String, f64> = BTreeMap::new();
    weighted.iter().flat_map(BTreeMap::keys).for_each(|stem| *holders.entry(stem).or_default() += 1.0);
    let all = parts.len().max(FEWEST_PARTS) as f64;
    let of_part = |weights: &BTreeMap<&String, f64>| {
        let score = weights.iter().fold(0.0, |score, (stem, weight)| {
            let rarity = (1.0 + (all - holders[stem] + 0.5) / (holders[stem] + 0.5)).ln();
            score + rarity * weight / (weight + SATURATION)
        });
        let words = BTreeSet::from_iter(weights.keys().map(|&stem| wanted[stem].clone()));
        // Rounded, so that the last bit of a logarithm decides nothing.
        Match { score: (score * 100.0).round() / 100.0, words: words.into_iter().collect() }
    };
    weighted.iter().map(of_part).collect()
}
