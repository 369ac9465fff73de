//! Ranks documents against a request by their words: BM25 over stems, with a name worth more than a text.

use std::collections::{BTreeMap, BTreeSet};

use rust_stemmers::{Algorithm, Stemmer};

use crate::text;

/// The weight of a word in a document's name, description and text, and how much each field's length counts against it.
const FIELDS: [(f64, f64); 3] = [(3.0, 0.3), (1.0, 0.6), (0.35, 0.75)];
/// How soon more of one word stops adding to the score.
const SATURATION: f64 = 1.2;
/// A long prompt touches on everything, so only its start counts.
const TEXT_CHARACTERS: usize = 4000;
/// With few documents, no word looks rare. Rarity is judged as if there were at least this many.
const FEWEST_DOCUMENTS: usize = 60;

/// The least likeness at which one word is taken for a misspelling of another.
const LIKENESS: f64 = 0.86;

/// A name, a description and a text.
pub type Document<'a> = [&'a str; 3];

pub struct Match {
    pub score: f64,
    /// The words of the request that the document has.
    pub words: Vec<String>,
}

/// Each word that says something, by its stem.
pub fn terms(text: &str) -> impl Iterator<Item = (String, String)> {
    let stemmer = Stemmer::create(Algorithm::English);
    text::keywords(text).map(move |word| (stemmer.stem(&word).into_owned(), word))
}

/// One for each of `documents`, in their order.
pub fn matches(documents: &[Document<'_>], request: &str) -> Vec<Match> {
    let wanted: BTreeMap<String, String> = terms(request).collect();
    let counted: Vec<[(f64, BTreeMap<String, f64>); 3]> = documents
        .iter()
        .map(|document| {
            document.map(|field| {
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
    let usual =
        [0, 1, 2].map(|field| counted.iter().map(|it| it[field].0).sum::<f64>() / documents.len() as f64);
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
    for stem in weighted.iter().flat_map(BTreeMap::keys) {
        *holders.entry(stem).or_default() += 1.0;
    }
    let all = documents.len().max(FEWEST_DOCUMENTS) as f64;
    let match_of = |weights: &BTreeMap<&String, f64>| {
        let score = weights.iter().fold(0.0, |score, (stem, weight)| {
            let rarity = (1.0 + (all - holders[stem] + 0.5) / (holders[stem] + 0.5)).ln();
            score + rarity * weight / (weight + SATURATION)
        });
        let words = BTreeSet::from_iter(weights.keys().map(|&stem| wanted[stem].clone()));
        // Rounded, so that the last bit of a logarithm decides nothing.
        Match { score: (score * 100.0).round() / 100.0, words: words.into_iter().collect() }
    };
    weighted.iter().map(match_of).collect()
}

/// The indexes of the documents that have at least half of the request's words, the best first. A word may be misspelled,
/// or be only a part of the document's.
pub fn search(documents: &[Document<'_>], request: &str) -> Vec<usize> {
    let asked = Vec::from_iter(text::keywords(request));
    let is_alike =
        |asked: &String, word: &String| word.contains(asked) || strsim::jaro_winkler(asked, word) >= LIKENESS;
    let alike_words = |document: &Document<'_>| {
        let words = BTreeSet::from_iter(document.iter().flat_map(|field| text::keywords(field)));
        Vec::from_iter(words.into_iter().filter(|word| asked.iter().any(|asked| is_alike(asked, word))))
    };
    let found = Vec::from_iter(documents.iter().map(alike_words));
    let scores = matches(documents, &found.concat().join(" "));
    let has_enough = |&index: &usize| {
        let count =
            asked.iter().filter(|asked| found[index].iter().any(|word| is_alike(asked, word))).count();
        count > 0 && count * 2 >= asked.len()
    };
    let mut indexes = Vec::from_iter((0..documents.len()).filter(has_enough));
    indexes.sort_by(|&a, &b| scores[b].score.total_cmp(&scores[a].score));
    indexes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_search_forgives_a_slip_and_puts_a_name_before_a_text() {
        let documents = [["writer", "", "looked at the debugger"], ["debugger", "", ""], ["planner", "", ""]];
        assert_eq!(search(&documents, "debuger"), [1, 0]);
        assert_eq!(search(&documents, "debugger for kernel panics"), [0; 0]);
    }
}
