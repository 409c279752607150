use proptest::prelude::*;

use super::*;
use crate::plan::State;
use crate::plan::admission::admit;
use crate::plan::fixtures::{at, seeded, service_status, version};

/// Services on an old version, and the grants of the rollout of a new one.
struct Fleet {
    services: BTreeMap<String, ZServiceStatus>,
    suspended: Option<&'static str>,
    options: RolloutOptions,
    grants: Grants,
}

impl Fleet {
    fn new(size: usize, max_in_flight: i32) -> Self {
        let services = (0..size).map(|index| (format!("s{index:02}"), service_status("old", true))).collect();
        let options = RolloutOptions { max_in_flight: IntOrString::Int(max_in_flight), ..RolloutOptions::default() };
        Self { services, suspended: None, options, grants: Grants::new() }
    }

    fn decide(&mut self) -> Decision {
        let members = self.services.iter();
        let members = members.map(|(name, status)| Member { name, is_suspended: self.suspended == Some(name), status });
        let decision = decide(&version("new"), &self.options, &members.collect::<Vec<_>>(), &self.grants);
        self.grants = decision.grants.clone();
        decision
    }

    fn granted(&mut self) -> Vec<String> {
        self.decide().grants.into_keys().collect()
    }

    fn service(&mut self, name: &str) -> &mut ZServiceStatus {
        self.services.get_mut(name).unwrap()
    }

    fn reach(&mut self, name: &str, state: AdmissionState) {
        let status = self.service(name);
        if status.rollout.admitted.is_empty() {
            admit(status, version("new"), true, at(0));
        }
        (status.inputs, status.rollout.admitted[0].state) = (vec![version("new")], state);
    }
}

#[test]
fn percentages_round_up() {
    let percent = |text: &str, services| limit(&IntOrString::String(text.into()), services);
    assert_eq!([percent("10%", 1), percent("10%", 10), percent("10%", 11), percent("100%", 7)], [1, 1, 2, 7]);
}

#[test]
fn services_that_are_not_ready_go_first_and_the_rest_by_name() {
    let mut fleet = Fleet::new(5, 2);
    *fleet.service("s03") = service_status("old", false);
    assert_eq!(fleet.granted(), ["s00", "s03"]);
}

#[test]
fn a_grant_holds_its_slot_until_it_is_recorded() {
    let mut fleet = Fleet::new(3, 1);
    assert_eq!(fleet.granted(), ["s00"]);
    *fleet.service("s02") = service_status("old", false);
    assert_eq!(fleet.granted(), ["s00"]);
    fleet.reach("s00", AdmissionState::Pending);
    assert!(fleet.granted().is_empty());
    fleet.reach("s00", AdmissionState::Succeeded);
    assert_eq!(fleet.granted(), ["s02"]);
}

#[test]
fn a_service_without_available_pods_needs_no_slot_but_an_open_gate() {
    let mut fleet = Fleet::new(3, 1);
    fleet.service("s02").ready_replicas = Some(0);
    assert_eq!(fleet.decide().grants, Grants::from([("s00".into(), true), ("s02".into(), false)]));
    fleet.options.suspend = true;
    let decision = fleet.decide();
    assert_eq!((decision.grants.len(), decision.verdict.reason), (0, Reason::Suspended));
}

#[test]
fn suspended_services_and_those_that_lack_a_reference_are_skipped() {
    let mut fleet = Fleet::new(3, 1);
    fleet.suspended = Some("s00");
    fleet.service("s01").conditions.0[0].reason = "MissingReference".into();
    assert_eq!(fleet.granted(), ["s02"]);
    fleet.reach("s02", AdmissionState::Succeeded);
    assert_eq!(fleet.decide().verdict.state, State::Ready);
}

#[test]
fn more_than_max_failed_failures_halt() {
    let mut fleet = Fleet::new(4, 2);
    *fleet.service("s01") = service_status("old", false);
    fleet.reach("s00", AdmissionState::Failed);
    fleet.reach("s01", AdmissionState::Failed);
    let halted = fleet.decide();
    assert_eq!(
        (halted.gate, halted.grants.len(), halted.status.failed_services),
        (Gate::Halted, 0, vec!["s00".into()])
    );
    fleet.options.max_failed = 1;
    assert_eq!(fleet.granted(), ["s02", "s03"]);
}

#[test]
fn later_trouble_holds_up_only_a_rollout_that_is_under_way() {
    let mut fleet = Fleet::new(2, 1);
    fleet.reach("s00", AdmissionState::Unsteady);
    assert!(fleet.granted().is_empty());
    fleet.reach("s00", AdmissionState::Relapsed);
    assert_eq!(fleet.decide().gate, Gate::Halted);
    fleet.reach("s01", AdmissionState::Unsteady);
    assert_eq!(fleet.decide().verdict.state, State::Ready);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_bad_version_reaches_a_bounded_number_in_any_order_of_events(
        max_in_flight in 1..5_i32,
        max_failed in 0..3_i32,
        events in prop::collection::vec((0..4_u8, any::<prop::sample::Index>()), 0..120),
    ) {
        let mut fleet = Fleet::new(20, max_in_flight);
        fleet.options.max_failed = max_failed;
        for (event, pick) in events {
            let granted = fleet.granted();
            let is_pending = |status: &ZServiceStatus| status.rollout.admitted.iter().any(|a| a.state == AdmissionState::Pending);
            let pending: Vec<_> = fleet.services.iter().filter(|(_, s)| is_pending(s)).map(|(name, _)| name.clone()).collect();
            prop_assert!(pending.len() + granted.len() <= max_in_flight as usize);
            match event {
                0 | 1 if !granted.is_empty() => fleet.reach(&granted[pick.index(granted.len())], AdmissionState::Pending),
                2 if !pending.is_empty() => fleet.reach(&pending[pick.index(pending.len())], AdmissionState::Failed),
                // A restart forgets the grants.
                _ => fleet.grants.clear(),
            }
        }
        prop_assert!(fleet.decide().status.updated.unwrap() <= i64::from(max_in_flight + max_failed));
    }
}
