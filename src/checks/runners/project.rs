//! A project's files, as far as they tell how it is tested.

use std::path::Path;

use crate::text;

#[derive(Clone, Copy)]
pub struct Project<'a>(pub &'a Path);

impl Project<'_> {
    pub fn has(self, name: &str) -> bool {
        self.0.join(name).exists()
    }

    pub fn read(self, name: &str) -> Option<String> {
        text::read(&self.0.join(name)).ok()
    }
}
