//! One look at the clusters, in which every object must be accounted for.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tests::condition;
use tests::json::{is_terminating, name_of};

use super::{Place, check_status};
use crate::chaos::plot::Plot;

pub(crate) struct Survey<'s, 'a> {
    pub plot: &'s Plot<'a>,
    /// Without a name, these are whole collections.
    listed: BTreeSet<Place>,
    objects: BTreeMap<Place, Value>,
    accounted: BTreeSet<Place>,
}

impl<'s, 'a> Survey<'s, 'a> {
    pub(crate) fn of(plot: &'s Plot<'a>) -> Self {
        Self { plot, listed: BTreeSet::new(), objects: BTreeMap::new(), accounted: BTreeSet::new() }
    }

    /// Reads the collection that `place` is in, once. Whatever is in it and is never accounted for is an orphan.
    pub(super) fn cover(&mut self, place: &Place) -> Result<()> {
        if self.listed.insert(Place { name: String::new(), ..place.clone() }) {
            for object in self.plot.rig.at(place.site).list(place.kind, &place.namespace)? {
                let place = Place { name: name_of(&object).to_owned(), ..place.clone() };
                // Noted too, because a failed survey is only tried again.
                check_status(self.plot, &object).inspect_err(|leak| _ = self.plot.leak.set(leak.to_string()))?;
                ensure!(!is_terminating(&object), "{place} is still being deleted: {}", object["status"]);
                self.objects.insert(place, object);
            }
        }
        Ok(())
    }

    /// Accounts for the objects in `place`'s collection that are no stranger's and pass `test`, and returns them.
    pub(super) fn accept(&mut self, place: &Place, test: impl Fn(&Value) -> bool) -> Result<Vec<Value>> {
        self.cover(place)?;
        let is_beside =
            |other: &Place| (other.site, other.kind, &other.namespace) == (place.site, place.kind, &place.namespace);
        let mut accepted = Vec::new();
        for (place, object) in self.objects.iter().filter(|(other, _)| is_beside(other)) {
            if !self.plot.ledger.is_strangers(place) && test(object) {
                self.accounted.insert(place.clone());
                accepted.push(object.clone());
            }
        }
        Ok(accepted)
    }

    /// What users have made of this kind.
    pub(super) fn sources(&mut self, place: &Place) -> Result<Vec<Value>> {
        self.accept(place, |_| true)
    }

    /// Accounts for an object that may or may not be there.
    pub(super) fn optional(&mut self, place: &Place) -> Result<Option<Value>> {
        Ok(self.accept(place, |object| name_of(object) == place.name)?.pop())
    }

    /// Demands an object with these values at these JSON pointers, unless a stranger has its place.
    pub(super) fn want(&mut self, place: &Place, fields: &[(&str, &Value)]) -> Result<()> {
        if self.plot.ledger.is_strangers(place) {
            return Ok(());
        }
        let object = self.optional(place)?.with_context(|| format!("{place} is missing"))?;
        for (pointer, expected) in fields {
            let found = object.pointer(pointer).unwrap_or(&Value::Null);
            ensure!(
                found == *expected,
                "{place} has {found} at {pointer}, not {expected}; status: {}",
                object["status"]
            );
        }
        Ok(())
    }

    /// Returns the objects that were accounted for.
    pub(crate) fn finish(self) -> Result<BTreeSet<Place>> {
        for (place, object) in &self.objects {
            let is_known = self.accounted.contains(place) || self.plot.ledger.is_strangers(place);
            ensure!(
                is_known,
                "{place} is an orphan or a duplicate; its annotations: {}",
                object["metadata"]["annotations"]
            );
        }
        Ok(self.accounted)
    }
}

/// Demands a `Ready` condition about the current generation, with one of these reasons.
pub(super) fn want_reason(object: &Value, reasons: &[&str]) -> Result<()> {
    let ready = condition(object, "Ready");
    let is_current = ready["observedGeneration"] == object["metadata"]["generation"];
    let has_reason = reasons.iter().any(|reason| ready["reason"] == *reason);
    ensure!(is_current && has_reason, "{} is not {reasons:?}: {}", name_of(object), object["status"]);
    Ok(())
}
