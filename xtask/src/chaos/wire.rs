//! A fault proxy that counts what it strikes.

use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use tests::{Cluster, Fault, Proxy, Seen, User};

/// Which requests a fault is for.
#[derive(Clone, Copy)]
pub(super) enum Aim {
    Everything,
    /// All but the election and Events, which would use a short fault up.
    Work,
    Writes,
    Lists,
    Watches,
}

impl Aim {
    fn covers(self, seen: &Seen) -> bool {
        let is_read = seen.method == "GET";
        let is_work = !seen.path.contains("/leases") && (is_read || !seen.path.contains("/events"));
        match self {
            Self::Everything => true,
            Self::Work => is_work,
            Self::Writes => is_work && !is_read && !seen.path.contains("reviews"),
            Self::Lists => is_read && seen.path.contains("limit=") && !seen.is_watch(),
            Self::Watches => seen.is_watch(),
        }
    }
}

struct Trap {
    fault: Fault,
    aim: Aim,
    /// The requests that it strikes, numbered among those that it covers.
    range: std::ops::Range<usize>,
    covered: usize,
}

#[derive(Default)]
struct State {
    trap: Option<Trap>,
    revoked_token: Option<String>,
    strikes: usize,
}

impl State {
    fn decide(&mut self, seen: &Seen) -> Fault {
        if seen.token.is_some() && seen.token == self.revoked_token {
            return Fault::status(401, "Unauthorized");
        }
        let Some(trap) = self.trap.as_mut().filter(|trap| trap.aim.covers(seen)) else { return Fault::None };
        trap.covered += 1;
        if !trap.range.contains(&(trap.covered - 1)) {
            return Fault::None;
        }
        self.strikes += 1;
        trap.fault.clone()
    }
}

pub(super) struct Wire {
    pub proxy: Proxy,
    state: Arc<Mutex<State>>,
}

impl Wire {
    pub(super) fn to(cluster: &Cluster) -> Result<Self> {
        let (proxy, state) = (Proxy::start(cluster)?, Arc::<Mutex<State>>::default());
        let deciding = state.clone();
        proxy.set_rule(move |seen| deciding.lock().decide(seen));
        Ok(Self { proxy, state })
    }

    pub(super) fn arm(&self, fault: Fault, aim: Aim, range: std::ops::Range<usize>) {
        self.state.lock().trap = Some(Trap { fault, aim, range, covered: 0 });
    }

    pub(super) fn disarm(&self) {
        self.state.lock().trap = None;
        self.proxy.resume_watches();
    }

    /// Refuses this user from now on, and accepts again the one refused before.
    pub(super) fn revoke(&self, user: &User) {
        self.state.lock().revoked_token = Some(user.token.clone());
    }

    /// How many requests and watch events have met a fault so far.
    pub(super) fn strikes(&self) -> usize {
        self.state.lock().strikes + self.proxy.held_events()
    }
}
