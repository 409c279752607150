//! Events in the tenant: copies of the host's, and our own warnings. Both have fixed names, so a repeat updates one.

use std::{
    cell::LazyCell,
    collections::{BTreeSet, HashMap},
};

use common::{Key, hash::name_hash};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    marks::{self, Identity},
    object::{Link, Meta, Object, cut, digest},
    pod::tokens,
};

const MESSAGE_LIMIT: usize = 1024;

/// A core Event, written through either Events API.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct WireEvent {
    metadata: Meta,
    involved_object: Subject,
    reason: String,
    message: String,
    #[serde(rename = "type")]
    severity: String,
    count: i32,
    first_timestamp: Option<Timestamp>,
    last_timestamp: Option<Timestamp>,
    event_time: Option<Timestamp>,
    series: Option<Series>,
    source: Source,
    reporting_component: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Subject {
    pub kind: String,
    pub name: String,
    pub uid: String,
    field_path: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Series {
    count: i32,
    last_observed_time: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct Source {
    component: String,
    host: String,
}

/// What an Event says.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Note {
    pub subject: Subject,
    reason: String,
    pub message: String,
    severity: String,
    count: i32,
    first: Option<Timestamp>,
    last: Option<Timestamp>,
    source: Source,
}

/// What we keep of an Event that we wrote: enough to tell whether it is current.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Written {
    pub count: i32,
    message: String,
}

/// Most of a host's Events are about others' objects, and are not worth keeping.
pub(crate) fn may_be_about_a_copy(host_event: &Object) -> bool {
    !host_event.links.is_empty()
}

pub(crate) fn project_host(event: WireEvent) -> Object {
    if !marks::looks_like_host_name(&event.involved_object.name) {
        return Object::default();
    }
    let links = vec![Link::Subject(event.involved_object.uid.clone()), Link::EventId(id(&[&event.metadata.uid]))];
    let (repeats, observed) = event.series.map_or((0, None), |series| (series.count, series.last_observed_time));
    let first = event.first_timestamp.or(event.event_time).or(event.metadata.creation_timestamp);
    let mut source = event.source;
    if source.component.is_empty() {
        source.component = event.reporting_component;
    }
    let note = Note {
        subject: event.involved_object,
        reason: event.reason,
        message: event.message,
        severity: event.severity,
        count: event.count.max(repeats).max(1),
        first,
        last: observed.or(event.last_timestamp).or(first),
        source,
    };
    Object::summarised(bare(event.metadata), &note, links)
}

pub(crate) fn project_tenant(event: WireEvent) -> Object {
    let written = Written { count: event.count, message: digest(&event.message) };
    Object::summarised(bare(event.metadata), &written, Vec::new())
}

fn bare(meta: Meta) -> Meta {
    Meta {
        name: meta.name,
        namespace: meta.namespace,
        uid: meta.uid,
        resource_version: meta.resource_version,
        ..Meta::default()
    }
}

fn id(parts: &[&str]) -> String {
    cut(&name_hash(parts), 16).to_owned()
}

fn key(subject: &Key, id: &str) -> Key {
    Key::new(&subject.namespace, format!("{}.{id}", cut(&subject.name, 200).trim_end_matches(['-', '.'])))
}

/// Where the copy of a host Event goes.
pub(crate) fn copy_key(subject: &Key, host_event: &Object) -> Key {
    key(subject, &id(&[&host_event.meta.uid]))
}

/// The link by which a copy's key finds its host Event.
pub(crate) fn source_link(key: &Key) -> Link {
    Link::EventId(key.name.rsplit('.').next().unwrap_or_default().to_owned())
}

/// Where our warning about `subject` for this reason goes.
pub(crate) fn warning_key(subject: &Object, reason: &str) -> Key {
    key(&subject.key(), &id(&[&subject.meta.uid, reason]))
}

impl Note {
    /// One of our own. `earlier` is the Event that it updates.
    pub(crate) fn warning(reason: &str, message: &str, earlier: Option<&Written>, now: Timestamp) -> Self {
        Self {
            subject: Subject::default(),
            reason: reason.into(),
            message: message.into(),
            severity: "Warning".into(),
            count: earlier.map_or(0, |earlier| earlier.count).saturating_add(1),
            first: Some(now),
            last: Some(now),
            source: Source { component: marks::SYNCER_NAME.into(), host: String::new() },
        }
    }

    fn text(&self) -> &str {
        cut(&self.message, MESSAGE_LIMIT)
    }

    pub(crate) fn says_the_same(&self, written: &Written) -> bool {
        written.message == digest(&self.text())
    }

    pub(crate) fn is_current(&self, written: &Written) -> bool {
        written.count == self.count && self.says_the_same(written)
    }

    pub(crate) fn for_create(
        &self,
        identity: &Identity,
        key: &Key,
        api_version: &str,
        kind: &str,
        subject: &Object,
    ) -> Value {
        json!({
            "metadata": {"name": key.name, "namespace": key.namespace, "labels": {marks::TENANT: identity.id}},
            "involvedObject": {
                "apiVersion": api_version, "kind": kind, "fieldPath": self.subject.field_path,
                "namespace": subject.meta.namespace, "name": subject.meta.name, "uid": subject.meta.uid,
            },
            "reason": self.reason, "message": self.text(), "type": self.severity, "count": self.count,
            "firstTimestamp": self.first, "lastTimestamp": self.last,
            "source": self.source, "reportingComponent": self.source.component,
        })
    }

    pub(crate) fn for_update(&self) -> Value {
        json!({"message": self.text(), "count": self.count, "lastTimestamp": self.last})
    }
}

/// `text` from the host about the copy of `tenant`, with the names that the tenant knows.
pub(crate) fn in_tenant_names(identity: &Identity, tenant: &Object, text: &str) -> String {
    renamer(identity, tenant)(text)
}

/// Like [`in_tenant_names`], for many texts about one object.
pub(crate) fn renamer(identity: &Identity, tenant: &Object) -> impl Fn(&str) -> String {
    let (Meta { namespace, name, .. }, host_namespace) = (&tenant.meta, &identity.host_namespace);
    let names = LazyCell::new(|| names_by_hash(identity, tenant));
    let own = LazyCell::new(move || format!("{}_{host_namespace}", identity.copy_name(namespace, name)));
    move |original| {
        let mut text = original
            .replace(&*own, &format!("{name}_{namespace}"))
            .replace(&format!("namespace \"{host_namespace}\""), &format!("namespace \"{namespace}\""));
        let hashes: BTreeSet<_> = marks::possible_hashes(original).collect();
        for (host_name, name) in hashes.into_iter().filter_map(|hash| names.get(hash)) {
            text = text.replace(&format!("{host_namespace}/{host_name}"), &format!("{namespace}/{name}"));
            text = text.replace(host_name, name);
        }
        text
    }
}

/// The host's and the tenant's name of an object and of all that it uses, by the end of the former.
fn names_by_hash(identity: &Identity, tenant: &Object) -> HashMap<String, (String, String)> {
    let Meta { namespace, name, uid, .. } = &tenant.meta;
    let used = tenant.links.iter().filter_map(|link| match link {
        Link::ConfigMap(name) | Link::Secret(name) | Link::Claim(name) | Link::Service(name) | Link::Other(name) => {
            Some(name)
        }
        _ => None,
    });
    let copies = used.chain([name]).map(|name| (identity.copy_name(namespace, name), name.clone()));
    let attachments = [(tokens::token_purpose(uid), "token"), (tokens::env_purpose(uid), "env")]
        .map(|(purpose, ending)| (identity.host_name(&purpose, namespace, name), format!("{name}-{ending}")));
    let with_hash = |names: (String, String)| Some((names.0.rsplit_once('-')?.1.to_owned(), names));
    copies.chain(attachments).filter_map(with_hash).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::testing::{identity, named, wire};

    #[test]
    fn messages_use_the_tenants_names() {
        let mut pod = named("web");
        pod.links = [Link::Secret("db".into())].into();
        let (web, db) = (identity().copy_name("shop", "web"), identity().copy_name("shop", "db"));
        let text =
            format!("assigned team-a/{web}; pod={web}_team-a(1); secret \"{db}\" in namespace \"team-a\"; team-a-node");
        let expected = "assigned shop/web; pod=web_shop(1); secret \"db\" in namespace \"shop\"; team-a-node";
        assert_eq!(in_tenant_names(&identity(), &pod, &text), expected);
    }

    #[test]
    fn a_series_from_the_newer_api_becomes_a_count() {
        let event = project_host(wire(json!({
            "eventTime": "2026-01-01T00:00:00.000001Z", "firstTimestamp": null,
            "involvedObject": {"name": identity().copy_name("shop", "web")}, "reportingComponent": "scheduler",
            "series": {"count": 4, "lastObservedTime": "2026-01-01T00:05:00.000000Z"}, "message": "é".repeat(600),
        })));
        let key = copy_key(&Key::new("shop", "a.".repeat(126)), &event);
        let copy = event.spec_or_default::<Note>().for_create(&identity(), &key, "v1", "Pod", &named("web"));
        assert_eq!((&copy["count"], &copy["lastTimestamp"]), (&json!(4), &json!("2026-01-01T00:05:00Z")));
        assert_eq!(copy["source"]["component"], "scheduler");
        assert_eq!(copy["message"], "é".repeat(512));
        assert!(key.name.len() <= 253 && !key.name.contains("..") && event.links.contains(&source_link(&key)));
    }
}
