//! Stopping a run from outside.

use crate::engine::{Ending, Reason};

/// Why a run is stopped from outside.
pub enum Halt {
    End(Reason),
    /// It does not end, and is left for another worker to go on with.
    #[cfg_attr(not(feature = "temporal"), expect(dead_code))]
    HandOff,
}

impl Halt {
    pub fn ending(self) -> Option<Ending> {
        match self {
            Self::End(reason) => Some(Ending::stopped(reason)),
            Self::HandOff => None,
        }
    }
}

impl From<Reason> for Halt {
    fn from(reason: Reason) -> Self {
        Self::End(reason)
    }
}
