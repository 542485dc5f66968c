//! Disk operations that go on while the cleaner computes.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;

use futures::future::{MaybeDone, maybe_done};

use crate::runtime::Io;

pub struct InFlight<T>(VecDeque<MaybeDone<Io<'static, T>>>);

impl<T> InFlight<T> {
    pub fn new() -> Self {
        Self(VecDeque::new())
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Polls `operation` once, which hands it to the ring. A buffered stream would put that off until it ran dry.
    pub async fn start(&mut self, operation: impl Future<Output = io::Result<T>> + 'static) {
        let mut operation = maybe_done(Box::pin(operation) as Io<T>);
        let _ = futures::poll!(&mut operation);
        self.0.push_back(operation);
    }

    pub async fn oldest(&mut self) -> io::Result<Option<T>> {
        let Some(mut operation) = self.0.pop_front() else { return Ok(None) };
        (&mut operation).await;
        Pin::new(&mut operation).take_output().transpose()
    }
}
