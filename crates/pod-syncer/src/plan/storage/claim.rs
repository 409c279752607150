//! PersistentVolumeClaims: what the host is asked for, what comes back, and when a copy may be mounted.

use common::quantity::Quantity;
use k8s_openapi::api::core::v1::{
    PersistentVolumeClaimSpec as Spec, PersistentVolumeClaimStatus as Status, TypedLocalObjectReference,
    TypedObjectReference,
};
use serde_json::{Value, json};

use super::{class::Offer, volume};
use crate::plan::{
    event::renamer,
    marks::{self, Identity},
    merge,
    object::{Link, Object, Wire, to_json},
    refusal::{Reason, Refusal},
    settings::Settings,
};

/// On the tenant's claim, so that its deletion cannot pass unseen.
pub(crate) const FINALIZER: &str = "flotilla.dev/claim";

const KIND: &str = "PersistentVolumeClaim";
const CLASS_ANNOTATION: &str = "volume.beta.kubernetes.io/storage-class";

pub(crate) fn project(wire: Wire) -> Object {
    let mut claim = Object::from(wire);
    claim.links = clone_source(&claim.spec_or_default()).ok().flatten().map(Link::Claim).into_iter().collect();
    claim
}

/// Each side's volume controller keeps its own books in these annotations.
pub(crate) fn is_bookkeeping(key: &str) -> bool {
    ["pv.kubernetes.io/", "volume.kubernetes.io/", "volume.beta.kubernetes.io/"].iter().any(|p| key.starts_with(p))
}

pub(crate) fn class_of(claim: &Object) -> Option<String> {
    let annotated = claim.annotation(CLASS_ANNOTATION).map(str::to_owned);
    annotated.or(claim.spec_or_default::<Spec>().storage_class_name).filter(|name| !name.is_empty())
}

/// The volume that a claim is bound to, or asks for.
pub(crate) fn volume_of(claim: &Object) -> Option<String> {
    claim.spec_or_default::<Spec>().volume_name.filter(|name| !name.is_empty())
}

fn phase(claim: &Object) -> String {
    claim.status::<Status>().phase.unwrap_or_default()
}

pub(crate) fn is_bound(claim: &Object) -> bool {
    phase(claim) == "Bound"
}

pub(super) fn request(claim: &Object) -> Option<Quantity> {
    claim.spec_or_default::<Spec>().resources?.requests?.get("storage")?.0.parse().ok()
}

pub(super) fn capacity(claim: &Object) -> Option<Quantity> {
    claim.status::<Status>().capacity?.get("storage")?.0.parse().ok()
}

/// The claim that this one is to be a clone of.
fn clone_source(spec: &Spec) -> Result<Option<String>, Refusal> {
    let local = spec.data_source.clone().map(|TypedLocalObjectReference { api_group, kind, name }| {
        TypedObjectReference { api_group, kind, name, namespace: None }
    });
    let Some(TypedObjectReference { api_group, kind, name, namespace }) = spec.data_source_ref.clone().or(local) else {
        return Ok(None);
    };
    if kind == KIND && [api_group, namespace].iter().flatten().all(String::is_empty) {
        return Ok(Some(name));
    }
    Err(Refusal::unsupported(format!(
        "spec.dataSource: the {kind} {name:?} cannot be a source; name a claim, without a namespace"
    )))
}

fn refuse_attributes(name: Option<&str>) -> Result<(), Refusal> {
    let message = "spec.volumeAttributesClassName: attribute classes are not synced; remove it";
    if name.is_some_and(|name| !name.is_empty()) { Err(Refusal::unsupported(message)) } else { Ok(()) }
}

fn foreign_volume(name: &str) -> Refusal {
    Refusal::unsupported(format!(
        "spec.volumeName: the volume {name:?} does not exist on the host; create the claim without a volume of its own"
    ))
}

/// The spec of the copy. Every field is named, so a new one fails the build.
pub(crate) fn translate(settings: &Settings, offer: &Offer, tenant: &Object) -> Result<Spec, Refusal> {
    let spec: Spec = tenant.spec()?;
    let source = clone_source(&spec)?;
    let Spec {
        access_modes,
        resources,
        volume_mode,
        // Translated.
        data_source: _,
        data_source_ref: _,
        storage_class_name: _,
        // Refused: they would pick among the host's volumes.
        selector,
        volume_name,
        volume_attributes_class_name,
    } = spec;
    if selector.is_some() {
        return Err(Refusal::unsupported("spec.selector: the host's volumes cannot be selected; remove it"));
    }
    if let Some(name) = volume_name.filter(|name| !name.is_empty()) {
        return Err(foreign_volume(&name));
    }
    refuse_attributes(volume_attributes_class_name.as_deref())?;
    Ok(Spec {
        access_modes,
        resources,
        volume_mode,
        storage_class_name: offer.host_class(class_of(tenant).as_deref())?,
        data_source: source.map(|name| TypedLocalObjectReference {
            api_group: None,
            kind: KIND.into(),
            name: settings.identity.copy_name(&tenant.meta.namespace, &name),
        }),
        ..Spec::default()
    })
}

/// A patch of the copy's request, if the tenant has changed its own. A lower one takes back a growth that failed.
pub(crate) fn growth(tenant: &Object, host: &Object) -> Result<Option<Value>, Refusal> {
    let is_due = |wanted: &Quantity| {
        request(host).is_some_and(|asked| {
            *wanted > asked || (*wanted < asked && capacity(host).is_some_and(|has| *wanted > has))
        })
    };
    match request(tenant).filter(|wanted| is_bound(host) && is_due(wanted)) {
        Some(wanted) => Ok(Some(json!({"spec": {"resources": {"requests": {"storage": wanted.to_string()}}}}))),
        None => {
            refuse_attributes(tenant.spec_or_default::<Spec>().volume_attributes_class_name.as_deref()).map(|()| None)
        }
    }
}

/// The capacity and the progress of a resize, as a patch of the tenant's status. Its own controller sets the phase.
pub(crate) fn status_patch(identity: &Identity, tenant: &Object, host: &Object) -> Option<Value> {
    if !is_bound(tenant) || !is_bound(host) {
        return None;
    }
    let (shown, actual): (Status, Status) = (tenant.status(), host.status());
    let is_about_resizing = |kind: &str| kind.contains("Resiz");
    let own = shown.conditions.iter().flatten().filter(|condition| !is_about_resizing(&condition.type_)).cloned();
    let mut conditions: Vec<_> = own.collect();
    let in_tenant_names = renamer(identity, tenant);
    for mut condition in actual.conditions.into_iter().flatten().filter(|found| is_about_resizing(&found.type_)) {
        condition.message = condition.message.map(|message| in_tenant_names(&message));
        conditions.push(condition);
    }
    let in_order =
        |list: &[_]| list.iter().map(|one| to_json(one).to_string()).collect::<std::collections::BTreeSet<_>>();
    let is_same = in_order(&conditions) == in_order(shown.conditions.as_deref().unwrap_or_default());
    let wanted = Status {
        capacity: actual.capacity.or(shown.capacity.clone()),
        allocated_resources: actual.allocated_resources,
        allocated_resource_statuses: actual.allocated_resource_statuses,
        conditions: if is_same { shown.conditions.clone() } else { Some(conditions) },
        ..shown.clone()
    };
    let changes = merge::exactly(&to_json(&wanted), &to_json(&shown));
    (!changes.is_empty()).then(|| json!({"status": changes}))
}

pub(crate) fn lost() -> Refusal {
    let message = "the claim's volume is gone from the host, and no empty one is put in its place; \
        ask the host's administrator to restore it, or delete the claim to start afresh";
    Refusal::new(Reason::HostClaimLost, message)
}

pub(crate) fn held() -> Refusal {
    let message = "the host keeps the data of an earlier claim of this name; \
        ask its administrator to hand that data to this claim, or to confirm its deletion";
    Refusal::new(Reason::HostClaimHeld, message)
}

/// Whether the tenant has bound this claim to its stand-in, so that there has been a volume.
pub(crate) fn has_had_volume(tenant: &Object) -> bool {
    volume_of(tenant) == Some(volume::name_for(&tenant.meta.uid))
}

/// What keeps the copy of this very claim from serving it.
pub(crate) fn check_pair(tenant: &Object, host: &Object) -> Result<(), Refusal> {
    if phase(host) == "Lost" || (host.is_terminating() && is_bound(host)) {
        return Err(lost());
    }
    // A claim that was restored from a backup has a new UID, and still names its earlier stand-in.
    volume_of(tenant).filter(|name| !volume::is_stand_in_name(name)).map_or(Ok(()), |name| Err(foreign_volume(&name)))
}

/// Whether a host object may name the copy of a claim now. `Ok(false)` means that it may once the claim is in step.
///
/// A claim that neither side has may be named: any copy that comes will be of the claim that the tenant makes.
pub(crate) fn is_usable(tenant: Option<&Object>, host: Option<&Object>) -> Result<bool, Refusal> {
    match (tenant, host) {
        (None, None) => Ok(true),
        // Whoever controls it provides the copy.
        _ if [tenant, host].into_iter().flatten().any(marks::controlled_elsewhere) => Ok(tenant.is_some()),
        (Some(tenant), _) if tenant.is_terminating() => Ok(false),
        (Some(tenant), None) if has_had_volume(tenant) => Err(lost()),
        (Some(tenant), Some(host)) if marks::recorded_uid(host) == Some(&tenant.meta.uid) => {
            check_pair(tenant, host).map(|()| !host.is_terminating())
        }
        (_, Some(host)) if marks::recorded_uid(host).is_some() && !host.is_terminating() => Err(held()),
        _ => Ok(false),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::testing::{copy_of, identity, object, settings};

    fn translated(spec: Value) -> Result<Value, Refusal> {
        let settings = settings(json!({"classes": {"storage": {"map": {"fast": "ssd"}}}}));
        translate(&settings, &Offer::new(&settings, &[]), &object(json!({"spec": spec}))).map(|spec| to_json(&spec))
    }

    fn sized(request: &str, capacity: &str) -> Object {
        let status = json!({"phase": "Bound", "capacity": {"storage": capacity}});
        object(json!({"spec": {"resources": {"requests": {"storage": request}}}, "status": status}))
    }

    #[test]
    fn the_class_and_a_cloned_claim_get_their_host_names() {
        let source = json!({"kind": KIND, "name": "seed"});
        let expected = json!({"kind": KIND, "name": identity().copy_name("shop", "seed")});
        for field in ["dataSource", "dataSourceRef"] {
            let host = translated(json!({"storageClassName": "fast", "volumeMode": "Block", field: source}));
            assert_eq!(host, Ok(json!({"storageClassName": "ssd", "volumeMode": "Block", "dataSource": expected})));
        }
    }

    #[test]
    fn nothing_can_pick_a_volume_of_the_hosts() {
        for (spec, field) in [
            (json!({"volumeName": "theirs"}), "spec.volumeName"),
            (json!({"selector": {}}), "spec.selector"),
            (json!({"storageClassName": "ssd"}), "spec.storageClassName"),
            (json!({"volumeAttributesClassName": "gold"}), "spec.volumeAttributesClassName"),
            (
                json!({"dataSource": {"apiGroup": "snapshot.storage.k8s.io", "kind": "VolumeSnapshot", "name": "a"}}),
                "spec.dataSource",
            ),
            (json!({"dataSource": {"apiGroup": "example.com", "kind": KIND, "name": "a"}}), "spec.dataSource"),
            (json!({"dataSourceRef": {"kind": KIND, "name": "a", "namespace": "team-b"}}), "spec.dataSource"),
        ] {
            let refusal = translated(spec).unwrap_err();
            assert!(refusal.message.starts_with(field), "{refusal}");
        }
    }

    #[test]
    fn a_request_is_sent_when_it_grows_or_takes_back_a_failed_growth() {
        for (wanted, asked, has, sent) in [
            ("2Gi", "1Gi", "1Gi", true),
            ("1024Mi", "1Gi", "1Gi", false),
            ("2Gi", "9Gi", "1Gi", true),
            ("1Gi", "9Gi", "9Gi", false),
        ] {
            let patch = growth(&sized(wanted, "1Gi"), &sized(asked, has)).unwrap();
            assert_eq!(patch.is_some(), sent, "{wanted} of {asked}");
        }
    }

    #[test]
    fn resize_conditions_come_up_and_the_tenants_own_stay() {
        let with = |capacity: &str, conditions: &[&str]| {
            let conditions: Vec<_> = conditions.iter().map(|kind| json!({"type": kind, "status": "True"})).collect();
            object(json!({"status": {"phase": "Bound", "capacity": {"storage": capacity}, "conditions": conditions}}))
        };
        let host = with("2Gi", &["Resizing", "Theirs"]);
        let patch = status_patch(&identity(), &with("1Gi", &["Mine", "NodeResizeError"]), &host).unwrap();
        let conditions = json!([{"type": "Mine", "status": "True"}, {"type": "Resizing", "status": "True"}]);
        assert_eq!(patch, json!({"status": {"capacity": {"storage": "2Gi"}, "conditions": conditions}}));
        assert_eq!(status_patch(&identity(), &with("2Gi", &["Resizing", "Mine"]), &host), None);
    }

    #[test]
    fn only_the_copy_of_this_very_claim_is_usable() {
        let new = object(json!({}));
        let bound = object(json!({"spec": {"volumeName": "pvc-uid-1"}}));
        let elsewhere = object(json!({"spec": {"volumeName": "my-nfs"}}));
        let successor = object(json!({"metadata": {"uid": "uid-2"}}));
        let leaving = object(json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}));
        let copy = copy_of(KIND, &new);
        let mut handed_over = copy.clone();
        handed_over.meta.annotations.remove(marks::UID);
        for (row, (tenant, host, expected)) in [
            (None, None, Ok(true)),
            (Some(&new), None, Ok(false)),
            (Some(&new), Some(&copy), Ok(true)),
            (Some(&bound), Some(&copy), Ok(true)),
            (Some(&leaving), Some(&copy), Ok(false)),
            (Some(&successor), Some(&handed_over), Ok(false)),
            (Some(&bound), None, Err(Reason::HostClaimLost)),
            (Some(&successor), Some(&copy), Err(Reason::HostClaimHeld)),
            (None, Some(&copy), Err(Reason::HostClaimHeld)),
            (Some(&elsewhere), Some(&copy), Err(Reason::Unsupported)),
        ]
        .into_iter()
        .enumerate()
        {
            assert_eq!(is_usable(tenant, host).map_err(|refusal| refusal.reason), expected, "case {row}");
        }
    }
}
