//! What the workload has allowed and what has run, against which a controller's conduct is judged. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tests::Request;

use crate::chaos::rig::Site;

/// A delete that was decided on before the state converged may still be on its way.
const IN_FLIGHT: SignedDuration = SignedDuration::from_secs(2);

/// Where an object is, or would be.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    pub site: Site,
    pub kind: &'static str,
    pub namespace: String,
    /// In a release, a final `*` stands for any ending.
    pub name: String,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {} {}/{}", self.site, self.kind, self.namespace, self.name)
    }
}

impl Place {
    pub(crate) fn within(self, namespace: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), ..self }
    }

    pub(crate) fn status(&self) -> Self {
        Self { name: format!("{}/status", self.name), ..self.clone() }
    }

    /// `body` as the object in this place.
    pub(crate) fn object(&self, mut body: Value) -> Value {
        let api_version = match self.kind {
            "Deployment" => "apps/v1",
            "Role" | "RoleBinding" => "rbac.authorization.k8s.io/v1",
            "VirtualCluster" | "SpokeCluster" | "ReplicationRule" => "flotilla.dev/v1alpha1",
            "Seed" | "KubermaticConfiguration" => "kubermatic.k8c.io/v1",
            "ResourceBinding" => "work.karmada.io/v1alpha2",
            "Work" => "work.karmada.io/v1alpha1",
            "ZService" | "ZRunTemplate" => "zelda.io/v1alpha1",
            _ => "v1",
        };
        (body["apiVersion"], body["kind"]) = (json!(api_version), json!(self.kind));
        body["metadata"]["namespace"] = json!(self.namespace);
        body["metadata"]["name"] = json!(self.name);
        body
    }

    fn covers(&self, site: Site, request: &Request) -> bool {
        let has_name =
            self.name.strip_suffix('*').map_or(self.name == request.name, |start| request.name.starts_with(start));
        let has_kind = request.resource.strip_suffix('s').is_some_and(|kind| kind.eq_ignore_ascii_case(self.kind));
        self.site == site && self.namespace == request.namespace && has_kind && has_name
    }
}

/// A case in which work may run twice, because nothing is left to show that it ran once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exemption {
    HostPodVanishedUnseen,
    RunVanishedUnrecorded,
    RestorePredatesRun,
}

impl fmt::Display for Exemption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// A time in which the controller may delete what is in a place or, without a place, anything.
struct Release {
    place: Option<Place>,
    from: Timestamp,
    until: Option<Timestamp>,
}

#[derive(Default)]
struct Work {
    /// The UIDs of the objects that have run it.
    runners: BTreeSet<String>,
    /// Each excuses one more runner.
    excuses: Vec<Exemption>,
    excused: usize,
    was_deleted: bool,
}

#[derive(Default)]
pub(crate) struct Ledger {
    releases: Vec<Release>,
    strangers: BTreeMap<Place, Value>,
    /// By UID, whether each object that a user made is still wanted. A release goes by name, and so covers a successor.
    made: BTreeMap<String, bool>,
    work: BTreeMap<String, Work>,
    /// The work that had run before the backup, until it has been restored.
    backed_up: Option<BTreeSet<String>>,
}

impl Ledger {
    /// To be called before the step that makes these objects unwanted.
    pub(crate) fn release(&mut self, places: impl IntoIterator<Item = Place>) {
        let from = Timestamp::now();
        self.releases.extend(places.into_iter().map(|place| Release { place: Some(place), from, until: None }));
    }

    pub(crate) fn release_everything(&mut self) {
        self.releases.push(Release { place: None, from: Timestamp::now(), until: None });
        self.made.values_mut().for_each(|is_wanted| *is_wanted = false);
    }

    pub(crate) fn note_made(&mut self, uid: &str) {
        let is_all_released = self.releases.iter().any(|release| release.place.is_none() && release.until.is_none());
        let is_wanted = !is_all_released && !self.awaits_restore();
        self.made.entry(uid.to_owned()).or_insert(is_wanted);
    }

    pub(crate) fn give_up(&mut self, uid: &str) {
        self.made.insert(uid.to_owned(), false);
    }

    pub(super) fn wanted_uids(&self) -> impl Iterator<Item = &str> {
        self.made.iter().filter(|(_, is_wanted)| **is_wanted).map(|(uid, _)| uid.as_str())
    }

    /// The state has converged, so whatever is there now is wanted. A restore, though, brings the past back.
    pub(crate) fn close_releases(&mut self) {
        let until = (!self.awaits_restore()).then(|| Timestamp::now() + IN_FLIGHT);
        self.releases.iter_mut().for_each(|release| release.until = release.until.or(until));
    }

    pub(super) fn was_released(&self, site: Site, delete: &Request) -> bool {
        self.releases.iter().any(|Release { place, from, until }| {
            let is_in_time = *from <= delete.time && until.is_none_or(|until| delete.time <= until);
            is_in_time && place.as_ref().is_none_or(|place| place.covers(site, delete))
        })
    }

    pub(crate) fn note_stranger(&mut self, place: &Place, object: &Value) {
        self.strangers.insert(place.clone(), object.clone());
    }

    pub(crate) fn is_strangers(&self, place: &Place) -> bool {
        self.strangers.contains_key(place)
    }

    pub(super) fn strangers(&self) -> impl Iterator<Item = (&Place, &Value)> {
        self.strangers.iter()
    }

    fn work(&mut self, name: &str) -> &mut Work {
        self.work.entry(name.to_owned()).or_default()
    }

    pub(crate) fn note_start(&mut self, work: &str, runner: &str) {
        self.work(work).runners.insert(runner.to_owned());
    }

    /// A user has deleted the object that runs this work.
    pub(crate) fn note_deletion(&mut self, work: &str, excuse: Option<Exemption>) {
        self.work(work).was_deleted = true;
        self.work(work).excuses.extend(excuse);
    }

    pub(super) fn has_run(&self, work: &str) -> bool {
        self.work.get(work).is_some_and(|work| !work.runners.is_empty())
    }

    pub(super) fn was_deleted(&self, work: &str) -> bool {
        self.work.get(work).is_some_and(|work| work.was_deleted)
    }

    /// Fails if anything has run once more than it has excuses. Returns the excuses that were newly needed.
    pub(super) fn judge_repeats(&mut self) -> Result<Vec<Exemption>> {
        let mut needed = Vec::new();
        for (name, work) in &mut self.work {
            while work.runners.len() > work.excused + 1 {
                needed.push(work.excuses.pop().with_context(|| format!("{name} ran twice, as {:?}", work.runners))?);
                work.excused += 1;
            }
        }
        Ok(needed)
    }

    pub(crate) fn expect_restore(&mut self) {
        self.backed_up = Some(self.work.keys().filter(|name| self.has_run(name)).cloned().collect());
    }

    pub(crate) fn awaits_restore(&self) -> bool {
        self.backed_up.is_some()
    }

    pub(crate) fn excuse_runs_since_backup(&mut self) {
        let is_newer = |name: &str| self.backed_up.as_ref().is_some_and(|older| !older.contains(name));
        for (_, work) in self.work.iter_mut().filter(|(name, _)| is_newer(name)) {
            work.excuses.push(Exemption::RestorePredatesRun);
        }
    }

    pub(crate) fn finish_restore(&mut self) {
        self.backed_up = None;
        self.close_releases();
    }
}

#[cfg(test)]
mod test {
    use super::*;

    fn delete(resource: &str, name: &str, seconds_from_now: i64) -> Request {
        let [verb, resource, namespace, name, user] = ["delete", resource, "shop", name, "user"].map(str::to_owned);
        let time = Timestamp::now() + SignedDuration::from_secs(seconds_from_now);
        Request { verb, resource, namespace, name, code: 200, user_agent: String::new(), user, is_dry_run: false, time }
    }

    #[test]
    fn a_release_covers_only_its_place_and_its_time() {
        let mut ledger = Ledger::default();
        let place = |kind, name: &str| Place { site: Site::Home, kind, namespace: "shop".into(), name: name.into() };
        ledger.release([place("ConfigMap", "a"), place("Job", "task-*")]);
        for (site, request, expected) in [
            (Site::Home, delete("configmaps", "a", 600), true),
            (Site::Home, delete("jobs", "task-2", 600), true),
            (Site::Home, delete("configmaps", "a", -600), false),
            (Site::Home, delete("configmaps", "ab", 600), false),
            (Site::Home, delete("secrets", "a", 600), false),
            (Site::Remote, delete("configmaps", "a", 600), false),
        ] {
            assert_eq!(ledger.was_released(site, &request), expected, "{site:?} {request:?}");
        }
        ledger.close_releases();
        assert!(!ledger.was_released(Site::Home, &delete("configmaps", "a", 600)));
    }

    #[test]
    fn an_exemption_excuses_one_repeat_of_one_work() {
        let mut ledger = Ledger::default();
        ledger.note_deletion("a", Some(Exemption::HostPodVanishedUnseen));
        [("a", "1"), ("a", "1"), ("a", "2"), ("b", "3")]
            .into_iter()
            .for_each(|(work, uid)| ledger.note_start(work, uid));
        assert_eq!(ledger.judge_repeats().ok(), Some(vec![Exemption::HostPodVanishedUnseen]));
        assert_eq!(ledger.judge_repeats().ok(), Some(Vec::new()));
        ledger.note_start("a", "4");
        assert!(ledger.judge_repeats().is_err());
    }

    #[test]
    fn a_restore_excuses_nothing_that_ran_before_the_backup() {
        for (repeated, is_excused) in [("new", true), ("old", false)] {
            let mut ledger = Ledger::default();
            ledger.note_start("old", "1");
            ledger.expect_restore();
            ledger.note_start("new", "2");
            ledger.excuse_runs_since_backup();
            ledger.note_start(repeated, "3");
            assert_eq!(ledger.judge_repeats().is_ok(), is_excused, "{repeated}");
        }
    }
}
