//! The ground that one workload plays on: its namespaces, its remote cluster, and the record of what was done there.

use std::sync::OnceLock;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tests::json::{is_terminating, items, name_of, text, text_at, uid_of};
use tests::{Cluster, Refusal, SimulatedNode, User, eventually};

use super::Tally;
use super::oracle::{Ledger, Place};
use super::rig::{Rig, Site};
use super::wire::Wire;

/// Begins every secret value. Its length is a multiple of three, so its base64 form begins theirs too.
pub(super) const PLANTED: &str = "planted-secret-value-";

/// What a workload may leave behind that no controller would remove.
const LITTER: [&str; 11] = [
    "Pod",
    "ConfigMap",
    "Secret",
    "Service",
    "ServiceAccount",
    "Deployment",
    "Event",
    "Role",
    "RoleBinding",
    "Seed",
    "KubermaticConfiguration",
];

pub(super) struct Plot<'a> {
    pub rig: &'a Rig,
    /// Of its namespace in each cluster, of its node, and of the objects that must be new each time.
    pub name: String,
    pub remote: Site,
    pub wire: Wire,
    /// The first is in the kubeconfig.
    pub credentials: [User; 2],
    pub node: Option<SimulatedNode>,
    pub ledger: Ledger,
    /// The first secret that a survey found.
    pub leak: OnceLock<String>,
    pub notes: Tally,
    /// What was done, for whoever has to explain a failure.
    pub story: Vec<String>,
    pub namespaces: Vec<(Site, String)>,
    /// Whether its custom resources are being deleted for good.
    pub is_retired: bool,
    serial: u32,
}

impl<'a> Plot<'a> {
    pub(super) fn new(rig: &'a Rig, binary: &str, run: &str, remote: Site) -> Result<Self> {
        Ok(Self {
            rig,
            name: format!("{run}-{binary}"),
            remote,
            wire: Wire::to(rig.at(remote))?,
            credentials: rig.users(binary).remote.clone(),
            node: None,
            ledger: Ledger::default(),
            leak: OnceLock::new(),
            notes: Tally::default(),
            story: Vec::new(),
            namespaces: Vec::new(),
            is_retired: false,
            serial: 0,
        })
    }

    pub(super) fn home(&self) -> &'a Cluster {
        self.rig.at(Site::Home)
    }

    pub(super) fn kubeconfig(&self) -> String {
        self.credentials[0].kubeconfig(self.wire.proxy.url())
    }

    /// A place in the plot's own namespace.
    pub(super) fn place(&self, site: Site, kind: &'static str, name: impl Into<String>) -> Place {
        Place { site, kind, namespace: self.name.clone(), name: name.into() }
    }

    /// A number that was never given before.
    pub(super) fn serial(&mut self) -> u32 {
        self.serial += 1;
        self.serial
    }

    /// The `data` of a ConfigMap or Secret, which was never given before.
    pub(super) fn fresh_data(&mut self, kind: &str) -> Value {
        let serial = self.serial();
        match kind {
            "Secret" => json!({"value": data_encoding::BASE64.encode(format!("{PLANTED}{serial}").as_bytes())}),
            _ => json!({"value": serial.to_string()}),
        }
    }

    pub(super) fn tell(&mut self, what: impl std::fmt::Display) {
        self.story.push(format!("{:.3} {what}", jiff::Timestamp::now()));
    }

    /// Has a namespace searched for leaks, and removed at the end.
    pub(super) fn claim_namespace(&mut self, site: Site, name: &str) {
        if !self.namespaces.contains(&(site, name.to_owned())) {
            self.namespaces.push((site, name.to_owned()));
        }
    }

    pub(super) fn make_namespace(&mut self, site: Site, name: &str) -> Result<()> {
        self.claim_namespace(site, name);
        self.rig.at(site).ensure_namespace(name)
    }

    pub(super) fn start_node(&mut self) -> Result<()> {
        if self.node.is_none() {
            self.node = Some(SimulatedNode::start(self.home(), &self.name, &self.name)?);
        }
        Ok(())
    }

    pub(super) fn find(&self, place: &Place) -> Result<Option<Value>> {
        self.rig.at(place.site).find(place.kind, &place.namespace, &place.name)
    }

    pub(super) fn list(&self, site: Site, kind: &str) -> Result<Vec<Value>> {
        self.rig.at(site).list(kind, &self.name)
    }

    /// Makes an object, or brings the fields in `body` into it.
    pub(super) fn apply(&mut self, place: &Place, body: Value) -> Result<Option<Value>> {
        self.tell(format_args!("apply {place}"));
        unless_overtaken(self.rig.at(place.site).apply(&place.object(body)))
    }

    /// [`Plot::apply`], for an object that no controller is about to remove.
    pub(super) fn ensure(&mut self, place: &Place, body: Value) -> Result<()> {
        self.apply(place, body)?.map(drop).with_context(|| format!("cannot make {place}"))
    }

    /// Does nothing to a missing object or a stranger's. `place` may name a subresource.
    pub(super) fn patch(&mut self, place: &Place, patch: &Value) -> Result<Option<Value>> {
        if self.ledger.is_strangers(place) {
            return Ok(None);
        }
        self.tell(format_args!("patch {place}"));
        unless_overtaken(self.rig.at(place.site).patch(place.kind, &place.namespace, &place.name, patch))
    }

    /// Does nothing to a missing object or a stranger's.
    pub(super) fn delete_with(&mut self, place: &Place, mut options: Value) -> Result<()> {
        if self.ledger.is_strangers(place) {
            return Ok(());
        }
        self.tell(format_args!("delete {place} {options}"));
        options["propagationPolicy"] = "Background".into();
        unless_overtaken(self.rig.at(place.site).delete_with(place.kind, &place.namespace, &place.name, &options))?;
        Ok(())
    }

    pub(super) fn delete(&mut self, place: &Place) -> Result<()> {
        self.delete_with(place, json!({}))
    }

    pub(super) fn delete_all(&mut self, site: Site, kind: &'static str) -> Result<()> {
        let all = self.list(site, kind)?;
        all.iter().try_for_each(|object| self.delete(&self.place(site, kind, name_of(object))))
    }

    /// Makes somebody else's object, unless the name is taken. From then on it must stay as it is.
    pub(super) fn plant_stranger(&mut self, place: &Place, body: Value) -> Result<()> {
        if let Some(stranger) = unless_overtaken(self.rig.at(place.site).create(&place.object(body)))? {
            self.tell(format_args!("a stranger makes {place}"));
            self.ledger.note_stranger(place, &stranger);
        }
        Ok(())
    }

    /// A stranger deletes the controller's object, and tries to take its name before the controller does.
    pub(super) fn squat(&mut self, place: &Place, body: Value) -> Result<()> {
        // A restore would undo the stranger's work, and the controller would get the blame.
        if self.ledger.awaits_restore() {
            return Ok(());
        }
        self.delete(place)?;
        self.plant_stranger(place, body)
    }

    /// Stands in for Kubernetes' garbage collector, for the `children` of one kind of owner.
    pub(super) fn collect_garbage(&mut self, owner: &str, children: &[&'static str]) -> Result<()> {
        let lists = children.iter().map(|kind| Ok((*kind, self.list(Site::Home, kind)?)));
        // Read before the owners, so that a child cannot be newer than that list.
        let lists = lists.collect::<Result<Vec<_>>>()?;
        let owners = match self.list(Site::Home, owner) {
            Err(error) if Refusal::code_of(&error) == Some(404) => Vec::new(),
            owners => owners?,
        };
        for (kind, child) in lists.iter().flat_map(|(kind, list)| list.iter().map(move |child| (*kind, child))) {
            let (place, metadata) = (self.place(Site::Home, kind, name_of(child)), &child["metadata"]);
            let mut references =
                items(&metadata["ownerReferences"]).iter().filter(|reference| reference["kind"] == owner);
            if is_terminating(child) {
                self.lift_builtin_finalizers(&place, child)?;
            } else if references.any(|reference| owners.iter().all(|owner| reference["uid"] != uid_of(owner))) {
                self.delete_with(&place, json!({"preconditions": {"resourceVersion": metadata["resourceVersion"]}}))?;
            }
        }
        Ok(())
    }

    /// Removes the finalizers that kube-controller-manager would, from an object that is being deleted.
    pub(super) fn lift_builtin_finalizers(&mut self, place: &Place, object: &Value) -> Result<()> {
        let is_builtin = |name: &&Value| *name == "foregroundDeletion" || text(name).starts_with("kubernetes.io/");
        let (lifted, kept): (Vec<_>, Vec<_>) = items(&object["metadata"]["finalizers"]).iter().partition(is_builtin);
        if !lifted.is_empty() {
            let version = &object["metadata"]["resourceVersion"];
            self.patch(place, &json!({"metadata": {"resourceVersion": version, "finalizers": kept}}))?;
        }
        Ok(())
    }

    /// Leaves the clusters as they were before the plot.
    pub(super) fn clear(&mut self) -> Result<()> {
        let at_once = json!({"gracePeriodSeconds": 0, "propagationPolicy": "Background"});
        for (site, namespace) in std::mem::take(&mut self.namespaces) {
            let cluster = self.rig.at(site);
            for kind in ["PersistentVolumeClaim", "PersistentVolume"] {
                let is_ours = |object: &&Value| {
                    ["/metadata/namespace", "/spec/claimRef/namespace"]
                        .iter()
                        .any(|at| text_at(object, at) == namespace)
                };
                for name in cluster.list(kind, &namespace)?.iter().filter(is_ours).map(name_of) {
                    cluster.delete(kind, &namespace, name)?;
                    let unheld = json!({"metadata": {"finalizers": null}});
                    unless_overtaken(cluster.patch(kind, &namespace, name, &unheld))?;
                }
            }
            for kind in LITTER {
                cluster.request(
                    "DELETE",
                    &cluster.path(kind, &namespace, "")?,
                    Some(("application/json", &at_once)),
                )?;
            }
            unless_overtaken(cluster.delete("Node", "", &self.name))?;
            unless_overtaken(cluster.delete("Lease", "kube-node-lease", &self.name))?;
            if namespace.starts_with(&self.name)
                && unless_overtaken(cluster.delete("Namespace", "", &namespace))?.is_some()
            {
                let path = cluster.path("Namespace", "", &format!("{namespace}/finalize"))?;
                eventually("a namespace to go", || {
                    let mut emptied = cluster.get("Namespace", "", &namespace)?;
                    emptied["spec"] = json!({});
                    cluster.request("PUT", &path, Some(("application/json", &emptied))).context("finalizing it")
                })?;
            }
        }
        Ok(())
    }
}

/// A user's step may find that a controller was quicker. It then does not happen.
pub(super) fn unless_overtaken(answer: Result<Value>) -> Result<Option<Value>> {
    match answer {
        Err(error) if matches!(Refusal::code_of(&error), Some(404 | 409)) => Ok(None),
        answer => answer.map(Some),
    }
}
