//! One finding of the preflight.

use crate::facts::Obstacle;

#[derive(PartialEq)]
pub enum Diagnosis {
    Fine(String),
    Warning(String),
    Obstacle(Obstacle),
}
