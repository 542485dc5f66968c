//! Asking a thread that may be stuck.

use std::time::Duration;

use futures::future::BoxFuture;
use tokio::time::timeout;

const PATIENCE: Duration = Duration::from_secs(2);

/// It has at most one question open. Its last answer stands in for one that is late, since a sum of counters that
/// lacked its part would look like a restart.
pub struct Source<T> {
    open: Option<BoxFuture<'static, T>>,
    latest: Option<T>,
}

impl<T> Default for Source<T> {
    fn default() -> Self {
        Self { open: None, latest: None }
    }
}

impl<T> Source<T> {
    pub async fn refresh<F: Future<Output = T> + Send + 'static>(&mut self, ask: impl FnOnce() -> F) {
        let asking = async {
            // The answer to an earlier scrape may be old by now.
            if let Some(open) = &mut self.open {
                self.latest = Some(open.await);
            }
            self.latest = Some(self.open.insert(Box::pin(ask())).await);
            self.open = None;
        };
        let _ = timeout(PATIENCE, asking).await;
    }

    pub fn latest(&self) -> Option<&T> {
        self.latest.as_ref()
    }

    pub fn is_responsive(&self) -> bool {
        self.open.is_none()
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use futures::channel::oneshot;

    use super::*;

    #[test]
    fn a_stuck_source_keeps_its_last_answer_and_is_asked_only_once() {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        runtime.block_on(async {
            let (mut source, (release, stuck)) = (Source::default(), oneshot::channel());
            source.refresh(|| async { 1 }).await;
            source.refresh(|| stuck.map(Result::unwrap)).await;
            assert!(source.refresh(|| async { 3 }).now_or_never().is_none());
            assert_eq!((source.latest(), source.is_responsive()), (Some(&1), false));
            release.send(2).unwrap();
            source.refresh(|| async { 4 }).await;
            assert_eq!((source.latest(), source.is_responsive()), (Some(&4), true));
        });
    }
}
