//! What a seed stands for: which faults, in which order, with which work.

use fastrand::Rng;

use super::rig::Site;
use super::workload::{ALL, Workload};

/// A fault that one controller meets in the middle of its work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Blow {
    Kill,
    KillBetweenWrites,
    PausePastLease,
    LeaseDeleted,
    Downtime,
    Http401,
    Http403,
    Http409,
    Http429,
    Http500,
    Html404,
    LostReply,
    SlowReplies,
    Silence,
    LaggingWatch,
    TruncatedList,
    Compaction,
    RemoteCutOff,
    NewCredentials,
    RemoteReplaced,
    CrdRemoved,
}

/// A fault of a control plane, which all controllers meet together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outage {
    ApiServerRestart,
    EtcdRestart,
    EtcdRestore,
}

const ANYWHERE: [Blow; 20] = {
    use Blow::*;
    [
        Kill,
        KillBetweenWrites,
        KillBetweenWrites,
        KillBetweenWrites,
        PausePastLease,
        LeaseDeleted,
        Downtime,
        Http401,
        Http403,
        Http409,
        Http429,
        Http500,
        Html404,
        LostReply,
        LostReply,
        SlowReplies,
        Silence,
        LaggingWatch,
        TruncatedList,
        Compaction,
    ]
};
const WITH_REMOTE: [Blow; 2] = [Blow::RemoteCutOff, Blow::NewCredentials];
const BLOWS_IN_A_HALF: usize = 3;

/// A blow, and the seed of its details and of the work that goes with it.
pub(super) type Step = (Blow, u64);

#[derive(Debug, PartialEq)]
pub(super) struct Part {
    pub binary: &'static str,
    /// Before and after the outage.
    pub halves: [Vec<Step>; 2],
    /// For the work around the outage.
    pub seed: u64,
}

#[derive(Debug, PartialEq)]
pub(super) struct Schedule {
    pub parts: Vec<Part>,
    pub outage: Option<(Outage, Site)>,
}

impl Schedule {
    pub(super) fn of(seed: u32) -> Self {
        let mut rng = Rng::with_seed(seed.into());
        let site = if rng.bool() { Site::Home } else { Site::Remote };
        // Starting an API server costs as much as all the rest, so only some seeds do.
        let outages = [Outage::ApiServerRestart, Outage::EtcdRestart, Outage::EtcdRestore, Outage::EtcdRestore];
        let outage = outages.get(rng.usize(..10)).map(|outage| (*outage, site));
        Self { parts: ALL.into_iter().map(|workload| Part::of(workload, &mut rng)).collect(), outage }
    }
}

impl Part {
    fn of(workload: &dyn Workload, rng: &mut Rng) -> Self {
        let blows = [&ANYWHERE[..], if workload.has_remote() { &WITH_REMOTE } else { &[] }].concat();
        let mut half = || (0..BLOWS_IN_A_HALF).map(|_| (blows[rng.usize(..blows.len())], rng.u64(..))).collect();
        let mut halves: [Vec<Step>; 2] = [half(), half()];
        // These come last: there is one spare cluster, and the outage must still find the controller on the first.
        match rng.usize(..4) {
            0 => halves[1].push((Blow::CrdRemoved, rng.u64(..))),
            1 if workload.has_remote() => halves[1].push((Blow::RemoteReplaced, rng.u64(..))),
            _ => {}
        }
        Self { binary: workload.binary(), halves, seed: rng.u64(..) }
    }
}

#[cfg(test)]
mod test {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_seed_always_gives_its_own_schedule() {
        assert_eq!(Schedule::of(7), Schedule::of(7));
        assert_ne!(Schedule::of(7), Schedule::of(8));
    }

    #[test]
    fn a_hundred_seeds_bring_every_fault_to_every_controller_that_can_meet_it() {
        let schedules: Vec<_> = (0..100).map(Schedule::of).collect();
        let outages: BTreeSet<_> = schedules.iter().filter_map(|s| s.outage).map(|o| format!("{o:?}")).collect();
        assert_eq!(outages.len(), 3 * 2);
        for (index, workload) in ALL.into_iter().enumerate() {
            let steps = schedules.iter().flat_map(|schedule| schedule.parts[index].halves.concat());
            let blows: BTreeSet<_> = steps.map(|(blow, _)| blow as usize).collect();
            let impossible = if workload.has_remote() { 0 } else { 3 };
            assert_eq!(blows.len(), Blow::CrdRemoved as usize + 1 - impossible, "{}", workload.binary());
        }
    }
}
