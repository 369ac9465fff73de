//! SIGINT and SIGTERM to this process.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};

pub enum Interrupt {
    Sigint,
    Sigterm,
}

/// From the moment that there is one, neither signal kills the process.
pub struct Interrupts([Signal; 2]);

impl Interrupts {
    pub fn new() -> io::Result<Self> {
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    pub async fn next(&mut self) -> Interrupt {
        let [sigint, sigterm] = &mut self.0;
        tokio::select! {
            _ = sigint.recv() => Interrupt::Sigint,
            _ = sigterm.recv() => Interrupt::Sigterm,
        }
    }
}
