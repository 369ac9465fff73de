//! Hashes of a run's secrets, by which a later command finds them in a conversation although it no longer has the values.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::facts::Digest;

/// A shorter value would be found by chance.
const SHORTEST: usize = 4;
const FACTOR: u16 = 31;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SecretHash {
    length: usize,
    /// A sum that can be moved along a text byte by byte, so that few places need the real hash.
    rolling: u16,
    hash: Digest,
}

fn rolling_sum(bytes: &[u8]) -> u16 {
    bytes.iter().fold(0, |sum: u16, &byte| sum.wrapping_mul(FACTOR).wrapping_add(byte.into()))
}

fn salted(salt: &str, bytes: &[u8]) -> Digest {
    Digest::of([salt.as_bytes(), bytes].concat())
}

pub fn of<'a>(values: impl IntoIterator<Item = &'a String>, salt: &str) -> BTreeSet<SecretHash> {
    let long_enough = values.into_iter().map(String::as_bytes).filter(|bytes| bytes.len() >= SHORTEST);
    let hash = |bytes: &[u8]| SecretHash {
        length: bytes.len(),
        rolling: rolling_sum(bytes),
        hash: salted(salt, bytes),
    };
    long_enough.map(hash).collect()
}

impl SecretHash {
    /// The value that has this hash, if `text` holds it.
    pub fn find_in(&self, text: &[u8], salt: &str) -> Option<String> {
        let weight_of_first = (1..self.length).fold(1, |weight: u16, _| weight.wrapping_mul(FACTOR));
        let mut sum = rolling_sum(text.get(..self.length.checked_sub(1)?)?);
        for window in text.windows(self.length) {
            sum = sum.wrapping_mul(FACTOR).wrapping_add(window[self.length - 1].into());
            if sum == self.rolling && salted(salt, window) == self.hash {
                return String::from_utf8(window.to_vec()).ok();
            }
            sum = sum.wrapping_sub(weight_of_first.wrapping_mul(window[0].into()));
        }
        None
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_value_is_found_by_its_hash_wherever_it_stands() {
        let hash = super::of([&"Tr0ub4dör".to_owned()], "salt").pop_first().unwrap();
        for text in ["Tr0ub4dör", "Tr0ub4dör is it", "it is Tr0ub4dör", "aTr0Tr0ub4dörb"] {
            assert_eq!(hash.find_in(text.as_bytes(), "salt").unwrap(), "Tr0ub4dör");
        }
        for text in ["", "Tr0ub4dor, or so"] {
            assert_eq!(hash.find_in(text.as_bytes(), "salt"), None);
        }
    }
}
