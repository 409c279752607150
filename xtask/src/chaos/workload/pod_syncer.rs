//! A tenant's users, and a host that evicts pods and edits copies.

use anyhow::Result;
use fastrand::Rng;
use serde_json::{Value, json};
use tests::condition;
use tests::json::{text_at, uid_of};

use super::{Workload, claims, pick, service};
use crate::chaos::oracle::pod_syncer::{self as oracle, attachments, mounted, on_host, tenant_id};
use crate::chaos::oracle::{Exemption, Place, Survey};
use crate::chaos::plot::Plot;
use crate::chaos::rig::Site;

/// Enough that losing them all trips the breaker.
const PODS: usize = 7;
/// Of ConfigMaps, Secrets, Services and claims each.
const OTHERS: usize = 3;

pub(crate) struct PodSyncer;

impl Workload for PodSyncer {
    fn binary(&self) -> &'static str {
        "pod-syncer"
    }

    fn crds(&self) -> &'static [&'static str] {
        &["virtualclusters.flotilla.dev"]
    }

    fn busy_resources(&self, _is_remote: bool) -> &'static [&'static str] {
        &["pods", "pods", "configmaps", "services"]
    }

    fn waits_for_a_person(&self) -> bool {
        true
    }

    fn prepare(&self, plot: &mut Plot<'_>) -> Result<()> {
        let name = plot.name.clone();
        [Site::Home, plot.remote].into_iter().try_for_each(|site| plot.make_namespace(site, &name))?;
        plot.start_node()?;
        plot.apply(&plot.place(plot.remote, "ServiceAccount", "default"), json!({}))?;
        // These have all the marks of a copy, but not the name that the marks hash to.
        for kind in ["ConfigMap", "Secret"] {
            let labels = json!({"flotilla.dev/tenant": tenant_id(plot), "flotilla.dev/namespace": name});
            let annotations = json!({"flotilla.dev/name": "gone", "flotilla.dev/kind": kind, "flotilla.dev/uid": "0"});
            let body = json!({"metadata": {"labels": labels, "annotations": annotations}});
            plot.plant_stranger(&on_host(plot, kind, "", "lookalike"), body)?;
        }
        self.store_kubeconfig(plot)
    }

    fn store_kubeconfig(&self, plot: &mut Plot<'_>) -> Result<()> {
        plot.home().apply_secret(&plot.name, "kubeconfig", "kubeconfig", &plot.kubeconfig()).map(drop)
    }

    fn declare(&self, plot: &mut Plot<'_>) -> Result<()> {
        let spec = json!({"kubeconfigSecretRef": {"name": "kubeconfig"}, "deletionPolicy": "Delete"});
        plot.ensure(&virtual_cluster(plot), json!({"spec": spec}))
    }

    fn populate(&self, plot: &mut Plot<'_>) -> Result<()> {
        for number in 0..OTHERS {
            ["ConfigMap", "Secret", "Service"].into_iter().try_for_each(|kind| write(plot, kind, number))?;
            claims::write(plot, &item(number))?;
        }
        (0..PODS).try_for_each(|number| write_pod(plot, number))
    }

    fn act(&self, plot: &mut Plot<'_>, rng: &mut Rng) -> Result<()> {
        let (pod, other) = (rng.usize(..PODS), rng.usize(..OTHERS));
        let kind = pick(rng, &["ConfigMap", "Secret", "Service"]);
        let copy = on_host(plot, kind, "", &item(other));
        let grace = if rng.bool() { json!({}) } else { json!({"gracePeriodSeconds": 0}) };
        match rng.usize(..25) {
            0..=4 => write_pod(plot, pod),
            5 | 6 => delete_pod(plot, pod, grace),
            7 | 8 => delete_pod(plot, pod, json!({"gracePeriodSeconds": 0})).and_then(|()| write_pod(plot, pod)),
            9 | 10 => evict(plot, pod, grace),
            11..=13 => write(plot, kind, other),
            14 => delete(plot, kind, other),
            15 => delete(plot, kind, other).and_then(|()| write(plot, kind, other)),
            16 | 17 => {
                let drift = content(plot, kind);
                plot.patch(&copy, &drift).map(drop)
            }
            18 => plot.delete(&copy),
            19..=21 => claims::write(plot, &item(other)).and_then(|()| claims::tend(plot)),
            22 | 23 => claims::delete(plot, &item(other)),
            _ => plot.squat(&on_host(plot, "Service", "", &item(0)), service(1)),
        }
    }

    fn recover(&self, plot: &mut Plot<'_>) -> Result<()> {
        claims::delete_lost(plot)
    }

    fn retire(&self, plot: &mut Plot<'_>) -> Result<()> {
        plot.delete(&virtual_cluster(plot))
    }

    fn collect_garbage(&self, plot: &mut Plot<'_>) -> Result<()> {
        plot.collect_garbage("VirtualCluster", &["Pod"])
    }

    /// Random work can lose enough objects unseen to trip the breaker.
    fn tend(&self, plot: &mut Plot<'_>) -> Result<()> {
        claims::tend(plot)?;
        let reason = "UnwitnessedDeletions";
        demanded_token(plot, "DeletionsHeld", reason)?.map_or(Ok(()), |token| confirm(plot, reason, &token))
    }

    fn survey(&self, survey: &mut Survey<'_, '_>) -> Result<()> {
        oracle::survey(survey)
    }
}

fn virtual_cluster(plot: &Plot<'_>) -> Place {
    plot.place(Site::Home, "VirtualCluster", &plot.name)
}

/// The token that a condition asks for, if it has this reason and the token was not given yet.
pub(crate) fn demanded_token(plot: &Plot<'_>, type_: &str, reason: &str) -> Result<Option<String>> {
    let cluster = plot.find(&virtual_cluster(plot))?.unwrap_or_default();
    let (hold, given) = (condition(&cluster, type_), text_at(&cluster, "/metadata/annotations/flotilla.dev~1confirm"));
    let token = text_at(hold, "/message").rsplit_once("flotilla.dev/confirm=").map(|(_, token)| token);
    Ok(token.filter(|token| hold["reason"] == reason && *token != given).map(str::to_owned))
}

pub(crate) fn confirm(plot: &mut Plot<'_>, reason: &str, token: &str) -> Result<()> {
    plot.notes.count(format!("confirmed: {reason}"));
    plot.patch(&virtual_cluster(plot), &json!({"metadata": {"annotations": {"flotilla.dev/confirm": token}}})).map(drop)
}

fn item(number: usize) -> String {
    format!("item{number}")
}

fn content(plot: &mut Plot<'_>, kind: &str) -> Value {
    if kind == "Service" { service(1000 + plot.serial() % 60_000) } else { json!({"data": plot.fresh_data(kind)}) }
}

fn write(plot: &mut Plot<'_>, kind: &'static str, number: usize) -> Result<()> {
    let body = content(plot, kind);
    plot.apply(&plot.place(plot.remote, kind, item(number)), body).map(drop)
}

fn delete(plot: &mut Plot<'_>, kind: &'static str, number: usize) -> Result<()> {
    plot.ledger.release([on_host(plot, kind, "", &item(number))]);
    plot.delete(&plot.place(plot.remote, kind, item(number)))
}

fn tenant_pod(plot: &Plot<'_>, number: usize) -> Place {
    plot.place(plot.remote, "Pod", format!("pod{number}"))
}

/// Makes the pod, or gives it a new label.
fn write_pod(plot: &mut Plot<'_>, number: usize) -> Result<()> {
    let volume = match number % 3 {
        0 => json!({"name": "data", "configMap": {"name": item(number / 3)}}),
        1 => json!({"name": "data", "secret": {"secretName": item(number / 3)}}),
        _ => json!({"name": "data", "projected": {"sources": [{"serviceAccountToken": {"path": "token"}}]}}),
    };
    let shared = json!({"name": "shared", "configMap": {"name": item(number % OTHERS)}});
    let spec = json!({"serviceAccountName": "default", "containers": [{"name": "app", "image": "app"}], "volumes": [volume, shared]});
    let labels = json!({"edition": plot.serial().to_string()});
    let pod = plot.apply(&tenant_pod(plot, number), json!({"metadata": {"labels": labels}, "spec": spec}))?;
    pod.iter().for_each(|pod| plot.ledger.note_made(uid_of(pod)));
    Ok(())
}

/// Releases a pod on both sides with all that it uses, and returns it.
fn give_up(plot: &mut Plot<'_>, place: &Place) -> Result<Option<Value>> {
    let Some(pod) = plot.find(place)? else { return Ok(None) };
    let mut places = vec![place.clone(), on_host(plot, "Pod", "", &place.name)];
    places.extend(attachments(plot, &pod));
    places.extend(mounted(&pod).map(|(kind, name)| on_host(plot, kind, "", name)));
    plot.ledger.release(places);
    plot.ledger.give_up(uid_of(&pod));
    Ok(Some(pod))
}

fn delete_pod(plot: &mut Plot<'_>, number: usize, options: Value) -> Result<()> {
    let place = tenant_pod(plot, number);
    give_up(plot, &place)?;
    plot.delete_with(&place, options)
}

fn evict(plot: &mut Plot<'_>, number: usize, options: Value) -> Result<()> {
    let place = tenant_pod(plot, number);
    let Some(pod) = give_up(plot, &place)? else { return Ok(()) };
    let is_unseen = pod["status"]["startTime"].is_null();
    plot.ledger.note_deletion(uid_of(&pod), is_unseen.then_some(Exemption::HostPodVanishedUnseen));
    plot.delete_with(&on_host(plot, "Pod", "", &place.name), options)
}
