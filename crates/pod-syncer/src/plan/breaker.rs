//! The breaker: many deletions that nobody saw happen look like a damaged tenant, so they wait for a person.

use std::collections::{BTreeMap, BTreeSet};

use common::hash::name_hash;

/// Up to this many unwitnessed deletions of one kind always go ahead.
const TOLERATED: usize = 5;

/// One kind's copies at one moment.
#[derive(Debug, Default)]
pub(crate) struct Census {
    pub kind: &'static str,
    pub copies: usize,
    /// Its copies cannot be made again, so not even one goes without confirmation.
    pub holds_data: bool,
    /// Host UIDs of copies whose original vanished unseen, each with the host UIDs of the pods that use it.
    pub unwitnessed: BTreeMap<String, Vec<String>>,
}

#[derive(Debug, Default)]
pub(crate) struct Breaker {
    held: BTreeMap<&'static str, BTreeSet<String>>,
    /// Each tripped kind's copies when it tripped. New copies must not dilute a loss until it passes.
    copies_when_tripped: BTreeMap<String, usize>,
    /// Deletions that were judged harmless, or confirmed.
    released: BTreeSet<String>,
}

impl Breaker {
    /// Sorts every unwitnessed deletion into held or released. `confirmation` is the operator's token.
    pub(crate) fn judge(&mut self, censuses: &[Census], confirmation: Option<&str>) {
        let all = || censuses.iter().flat_map(|census| census.unwitnessed.keys());
        let present: BTreeSet<&String> = all().collect();
        let confirmed = confirmation.is_some() && confirmation == self.token().as_deref();
        if confirmed {
            self.released.extend(self.held.values().flatten().cloned());
        }
        self.released.retain(|uid| present.contains(uid));
        self.held.clear();
        for census in censuses {
            let waiting = || census.unwitnessed.keys().filter(|uid| !self.released.contains(*uid));
            let copies = self.copies_when_tripped.remove(census.kind).unwrap_or(usize::MAX).min(census.copies);
            let lost = waiting().count();
            if (census.holds_data && lost > 0) || (lost > TOLERATED && 2 * lost > copies) {
                self.held.insert(census.kind, waiting().cloned().collect());
                self.copies_when_tripped.insert(census.kind.into(), copies);
            }
        }
        // A held pod keeps running, so it keeps what it mounts.
        for census in censuses {
            let needed = census.unwitnessed.iter().filter(|(_, users)| users.iter().any(|uid| self.holds(uid)));
            for uid in needed.map(|(uid, _)| uid.clone()).collect::<Vec<_>>() {
                self.released.remove(&uid);
                self.held.entry(census.kind).or_default().insert(uid);
            }
        }
        // The token may have been set while we were down.
        if confirmation.is_some() && confirmation == self.token().as_deref() {
            self.held.clear();
            self.copies_when_tripped.clear();
        }
        let free: Vec<String> = all().filter(|uid| !self.holds(uid)).cloned().collect();
        self.released.extend(free);
    }

    /// Takes over a hold of this many deletions from an earlier leader.
    pub(crate) fn inherit(&mut self, kind: &str, held: usize) {
        if held == 0 {
            self.copies_when_tripped.remove(kind);
        } else {
            self.copies_when_tripped.insert(kind.into(), held);
        }
    }

    pub(crate) fn holds(&self, host_uid: &str) -> bool {
        self.held.values().any(|uids| uids.contains(host_uid))
    }

    pub(crate) fn has_released(&self, host_uid: &str) -> bool {
        self.released.contains(host_uid)
    }

    pub(crate) fn held(&self, kind: &str) -> usize {
        self.held.get(kind).map_or(0, BTreeSet::len)
    }

    /// Names exactly the deletions that are held now.
    pub(crate) fn token(&self) -> Option<String> {
        let uids: Vec<&str> = self.held.values().flatten().map(String::as_str).collect();
        (!uids.is_empty()).then(|| name_hash(&uids))
    }
}

/// Names exactly one replacement of one cluster by another.
pub(crate) fn cluster_token(pinned: &str, found: &str) -> String {
    name_hash(&["cluster", pinned, found])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pods(lost: std::ops::Range<usize>, copies: usize) -> Census {
        Census {
            kind: "Pod",
            copies,
            holds_data: false,
            unwitnessed: lost.map(|n| (format!("pod-{n}"), Vec::new())).collect(),
        }
    }

    #[test]
    fn it_trips_above_five_and_above_half() {
        for (lost, copies, held) in [(5, 5, 0), (6, 12, 0), (6, 11, 6), (6, 6, 6), (50, 100, 0), (51, 100, 51)] {
            let mut breaker = Breaker::default();
            breaker.judge(&[pods(0..lost, copies)], None);
            assert_eq!(breaker.held("Pod"), held, "{lost} of {copies}");
            assert_eq!(breaker.has_released("pod-0"), held == 0);
        }
    }

    #[test]
    fn new_copies_do_not_release_a_hold_but_returning_originals_do() {
        let mut breaker = Breaker::default();
        breaker.judge(&[pods(0..8, 8)], None);
        breaker.judge(&[pods(0..8, 100)], None);
        assert_eq!(breaker.held("Pod"), 8);
        let mut restarted = Breaker::default();
        restarted.inherit("Pod", 8);
        restarted.judge(&[pods(0..8, 100)], None);
        assert_eq!(restarted.token(), breaker.token());
        breaker.judge(&[pods(0..0, 100)], None);
        assert_eq!(breaker.token(), None);
    }

    #[test]
    fn a_token_releases_only_what_it_was_made_for() {
        let mut breaker = Breaker::default();
        breaker.judge(&[pods(0..8, 8)], Some("wrong"));
        let token = breaker.token().unwrap();

        let mut restarted = Breaker::default();
        restarted.judge(&[pods(0..8, 8)], Some(&token));
        assert!(restarted.has_released("pod-7"));

        breaker.judge(&[pods(0..8, 8)], Some(&token));
        breaker.judge(&[pods(1..8, 7)], Some(&token));
        assert!(breaker.has_released("pod-7") && breaker.token().is_none());
        breaker.judge(&[pods(10..18, 8)], Some(&token));
        assert_eq!(breaker.held("Pod"), 8);
    }

    #[test]
    fn one_claim_among_many_is_held() {
        let mut breaker = Breaker::default();
        breaker.judge(&[Census { holds_data: true, ..pods(0..1, 100) }], None);
        assert!(breaker.holds("pod-0") && !breaker.has_released("pod-0"));
    }

    #[test]
    fn a_held_pod_keeps_its_secret() {
        let unwitnessed = [("used".into(), vec!["pod-1".into()]), ("unused".into(), Vec::new())].into();
        let mut breaker = Breaker::default();
        breaker.judge(&[Census { kind: "Secret", copies: 2, holds_data: false, unwitnessed }, pods(0..8, 8)], None);
        assert!(breaker.holds("used") && !breaker.has_released("used") && breaker.has_released("unused"));
    }
}
