//! A second writer that behaves as Kubermatic's controller is specified to, and shares no code with seed-sync.
//!
//! It watches only the master and writes whole objects. Like a Go program it compares decoded values: it does not
//! tell an empty struct from none, and always spells one such struct out.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tests::{Client, Cluster, User};

use super::{CONFIGURATION, FINALIZER, Installation, MANAGED_BY, OPERATOR_FINALIZER, SEED};

pub(super) struct Rival {
    pub user: User,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

struct Syncer {
    master: Client,
    seed: Client,
    ns: String,
}

impl Rival {
    /// Serves the Seed `a`.
    pub(super) fn start(kkp: &Installation, seed: &Cluster) -> Result<Self> {
        let (user, stop) = (User::new_admin()?, Arc::new(AtomicBool::new(false)));
        let syncer = Syncer {
            master: Client::new(kkp.master.url(), &user)?,
            seed: Client::new(seed.url(), &user)?,
            ns: kkp.ns.clone(),
        };
        let stopped = stop.clone();
        let thread = std::thread::spawn(move || {
            let mut handled = None;
            while !stopped.load(Ordering::Relaxed) {
                // A pass that fails or must look again is repeated; otherwise only a change on the master starts one.
                let read = || {
                    anyhow::Ok((
                        syncer.master.get(SEED, &syncer.ns, "a")?,
                        syncer.master.get(CONFIGURATION, &syncer.ns, "kkp")?,
                    ))
                };
                if let Some(sources) = read().ok().filter(|sources| handled.as_ref() != Some(sources))
                    && syncer.pass(&sources.0, &sources.1).is_ok_and(|is_done| is_done)
                {
                    handled = Some(sources);
                }
                std::thread::sleep(Duration::from_millis(50));
            }
        });
        Ok(Self { user, stop, thread: Some(thread) })
    }
}

impl Drop for Rival {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        self.thread.take().map(JoinHandle::join);
    }
}

impl Syncer {
    fn pass(&self, seed: &Value, configuration: &Value) -> Result<bool> {
        if seed["status"]["conditions"]["ClusterInitialized"]["status"] != "True" {
            return Ok(true);
        }
        let mut finalizers = seed["metadata"]["finalizers"].as_array().cloned().unwrap_or_default();
        let is_held = finalizers.contains(&json!(FINALIZER));
        if seed["metadata"]["deletionTimestamp"].is_string() {
            if is_held && !self.clean_up(configuration)? {
                return Ok(false);
            }
            finalizers.retain(|finalizer| finalizer != FINALIZER);
            return if is_held { self.set_finalizers(seed, &finalizers) } else { Ok(true) };
        }
        if !is_held {
            finalizers.push(json!(FINALIZER));
            self.set_finalizers(seed, &finalizers)?;
        }
        if self.seed.find("Namespace", "", &self.ns)?.is_none() {
            self.seed.create(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.ns}}))?;
        }
        if self.seed.find(SEED, &self.ns, "a")?.is_none_or(|copy| copy["metadata"]["uid"] != seed["metadata"]["uid"]) {
            self.ensure(&self.master.get("Secret", &self.ns, "a")?, "data")?;
            self.ensure(seed, "spec")?;
        }
        self.ensure(configuration, "spec")?;
        Ok(true)
    }

    fn set_finalizers(&self, seed: &Value, finalizers: &[Value]) -> Result<bool> {
        let metadata = json!({"resourceVersion": seed["metadata"]["resourceVersion"], "finalizers": finalizers});
        self.master.patch(SEED, &self.ns, "a", &json!({"metadata": metadata})).map(|_| true)
    }

    fn ensure(&self, source: &Value, payload: &str) -> Result<()> {
        let (kind, name) =
            (source["kind"].as_str().context("kind")?, source["metadata"]["name"].as_str().context("name")?);
        let existing = self.seed.find(kind, &self.ns, name)?;
        let bare =
            json!({"apiVersion": source["apiVersion"], "kind": kind, "metadata": {"namespace": self.ns, "name": name}});
        // On a shared cluster one object is source and copy. Writing it from an older read would undo the test's edits.
        let existing = existing
            .map(|copy| if copy["metadata"]["uid"] == source["metadata"]["uid"] { source.clone() } else { copy });
        let mut desired = existing.clone().unwrap_or(bare);
        desired[payload] = source[payload].clone();
        desired["metadata"]["labels"] = source["metadata"]["labels"].clone();
        desired["metadata"]["labels"][MANAGED_BY.0] = json!(MANAGED_BY.1);
        desired["metadata"]["annotations"] = source["metadata"]["annotations"].clone();
        if kind == CONFIGURATION {
            desired["spec"]["proxy"] = json!({});
            let is_copy = desired["metadata"]["uid"] != source["metadata"]["uid"];
            if let Some(finalizers) = desired["metadata"]["finalizers"].as_array_mut().filter(|_| is_copy) {
                finalizers.retain(|finalizer| finalizer != OPERATOR_FINALIZER);
            }
        }
        match existing {
            None => self.seed.create(&desired).map(drop),
            Some(existing) if decoded(&existing) != decoded(&desired) => self.seed.replace(&desired).map(drop),
            Some(_) => Ok(()),
        }
    }

    fn clean_up(&self, configuration: &Value) -> Result<bool> {
        let seed =
            self.seed.find(SEED, &self.ns, "a")?.filter(|copy| copy["metadata"]["finalizers"] != json!([FINALIZER]));
        let copy = self.seed.find(CONFIGURATION, &self.ns, "kkp")?;
        let copy = copy.filter(|copy| copy["metadata"]["uid"] != configuration["metadata"]["uid"]);
        let Some((kind, name, object)) =
            seed.map(|seed| (SEED, "a", seed)).or(copy.map(|copy| (CONFIGURATION, "kkp", copy)))
        else {
            return Ok(true);
        };
        if object["metadata"]["deletionTimestamp"].is_null() {
            self.seed.delete(kind, &self.ns, name)?;
        }
        Ok(false)
    }
}

fn decoded(value: &Value) -> Value {
    let Some(fields) = value.as_object() else { return value.clone() };
    let is_zero = |key: &str, value: &Value| value.is_null() || (*value == json!({}) && key != "bringyourown");
    fields
        .iter()
        .map(|(key, value)| (key.clone(), decoded(value)))
        .filter(|(key, value)| !is_zero(key, value))
        .collect()
}
