//! The permission to write.

use std::sync::Arc;

use tokio::sync::watch;
use tokio::time::Instant;

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Closed,
    Until(Instant),
    Open,
}

/// Open while this replica may write. It closes by the clock, so no task has to be running, or on time, to close it.
#[derive(Clone, Default)]
pub(crate) struct Gate(Arc<watch::Sender<State>>);

impl State {
    fn is_open(&self) -> bool {
        match self {
            Self::Closed => false,
            Self::Until(deadline) => Instant::now() < *deadline,
            Self::Open => true,
        }
    }
}

impl Gate {
    pub(crate) fn is_open(&self) -> bool {
        self.0.borrow().is_open()
    }

    pub(crate) async fn opened(&self) {
        // `self` holds the sender, so the channel cannot close.
        let _ = self.0.subscribe().wait_for(State::is_open).await;
    }

    pub(crate) fn open_until(&self, deadline: Instant) {
        self.0.send_replace(State::Until(deadline));
    }

    /// For running without an election.
    pub(crate) fn open_for_good(&self) {
        self.0.send_replace(State::Open);
    }

    pub(crate) fn close(&self) {
        self.0.send_replace(State::Closed);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn it_closes_at_its_deadline_unaided() {
        let gate = Gate::default();
        assert!(!gate.is_open());
        gate.open_until(Instant::now() + Duration::from_secs(10));
        assert!(gate.is_open());
        tokio::time::advance(Duration::from_secs(10)).await;
        assert!(!gate.is_open());
    }
}
