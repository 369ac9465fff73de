//! Stands in for Temporal in a build without it. Mirrors can still be read, and their runs stopped.

use super::{Cluster, Pulse, Worker};
use crate::facts::RunId;
use crate::runner::Refusal;

pub enum Server {}

fn absent() -> Refusal {
    Refusal::Usage(
        "this autopilot was built without Temporal\n  install it with --features temporal".to_owned(),
    )
}

impl Server {
    pub async fn connect(_: &Cluster) -> Result<Self, Refusal> {
        Err(absent())
    }

    pub async fn ring(&self, _: &RunId) -> Result<(), Refusal> {
        match *self {}
    }

    pub async fn pulse(&self, _: &RunId) -> Result<Pulse, Refusal> {
        match *self {}
    }
}

pub async fn work(_: Worker) -> Result<(), Refusal> {
    Err(absent())
}
