//! Rules mode.

mod access;
mod capi;
mod churn;
mod conflicts;
mod connections;
mod copying;
mod deletion;
mod drift;
mod kinds;
mod pruning;
mod shards;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tests::{Binary, Cluster, Proxy, User, condition, eventually, eventually_eq};

use crate::clusters::hub;

const RULE: &str = "ReplicationRule";
const SPOKE: &str = "SpokeCluster";
const MAP: &str = "ConfigMap";

/// A namespace on the hub, whose ServiceAccount `default` may read everything.
struct Fleet {
    hub: &'static Cluster,
    ns: String,
}

impl Fleet {
    fn new(name: &str) -> Result<Self> {
        Self::on(hub()?, name)
    }

    fn on(hub: &'static Cluster, name: &str) -> Result<Self> {
        let fleet = Self { hub, ns: hub.new_namespace(name)? };
        fleet.add_account("default")?;
        fleet.let_read("default", &json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]}]))?;
        Ok(fleet)
    }

    fn add_account(&self, name: &str) -> Result<Value> {
        self.hub.apply(&self.object("v1", "ServiceAccount", name))
    }

    fn let_read(&self, account: &str, rules: &Value) -> Result<()> {
        let user = User { name: format!("system:serviceaccount:{}:{account}", self.ns), token: String::new() };
        self.hub.grant(&user, "", rules)
    }

    fn start(&self) -> Result<Binary> {
        self.start_with(self.hub.url(), &[])
    }

    /// Runs the controller with its chart's rights.
    fn start_with(&self, url: &str, args: &[&str]) -> Result<Binary> {
        self.start_as(&User::new_admin()?, url, args)
    }

    /// Also lets it read more source kinds. Only this controller gets that right: given to the chart's role,
    /// Namespaces and CRDs would hide a gap in the chart from every other test on the hub.
    fn start_reading(&self, url: &str, resources: &[&str]) -> Result<Binary> {
        let user = User::new_admin()?;
        let rules = json!([{"apiGroups": ["*"], "resources": resources, "verbs": ["get", "list", "watch"]}]);
        self.hub.grant(&user, "", &rules)?;
        let attributes = json!({"verb": "list", "group": "example.com", "resource": resources[0]});
        let review = json!({
            "apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview",
            "spec": {"user": user.name, "resourceAttributes": attributes},
        });
        eventually_eq("the rights to apply", true, || Ok(self.hub.create(&review)?["status"]["allowed"] == true))?;
        self.start_as(&user, url, &[])
    }

    fn start_as(&self, user: &User, url: &str, args: &[&str]) -> Result<Binary> {
        let args = [&["--mode=rules", "--namespaces", &self.ns], args].concat();
        let binary = Binary::spawn("seed-sync", url, user, &args)?;
        binary.wait_until_ready()?;
        Ok(binary)
    }

    /// Starts the controller, and waits until a rule with `spec` has put the ConfigMap `a` on every spoke.
    fn synced(&self, spec: Value) -> Result<Binary> {
        self.share("a", "1")?;
        self.set_rule(spec)?;
        let controller = self.start()?;
        self.wait_for_reason("Synced")?;
        Ok(controller)
    }

    fn object(&self, api_version: &str, kind: &str, name: &str) -> Value {
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": self.ns, "name": name}})
    }

    fn apply(&self, api_version: &str, kind: &str, name: &str, fields: Value) -> Result<Value> {
        self.hub.apply(&merged(self.object(api_version, kind, name), fields))
    }

    fn patch(&self, kind: &str, name: &str, patch: Value) -> Result<Value> {
        self.hub.patch(kind, &self.ns, name, &patch)
    }

    /// Gives the user that the controller is on the spoke.
    fn add_spoke(&self, name: &str, cluster: &Cluster) -> Result<User> {
        self.add_spoke_with(name, cluster.url(), json!({}))
    }

    fn add_spoke_with(&self, name: &str, url: &str, spec: Value) -> Result<User> {
        let user = User::new_admin()?;
        self.declare_spoke(name, spec)?;
        self.set_kubeconfig(name, &user.kubeconfig(url))?;
        Ok(user)
    }

    fn add_proxied_spoke(&self, name: &str, cluster: &Cluster, spec: Value) -> Result<Proxy> {
        let proxy = Proxy::start(cluster)?;
        self.add_spoke_with(name, proxy.url(), spec)?;
        Ok(proxy)
    }

    fn declare_spoke(&self, name: &str, spec: Value) -> Result<Value> {
        self.apply("flotilla.dev/v1alpha1", SPOKE, name, json!({"metadata": {"labels": {"env": "prod"}}, "spec": spec}))
    }

    fn set_kubeconfig(&self, spoke: &str, kubeconfig: &str) -> Result<Value> {
        self.hub.apply_secret(&self.ns, &format!("{spoke}-kubeconfig"), "value", kubeconfig)
    }

    /// The rule `rule`, which copies the ConfigMaps labelled `share` to all spokes unless `spec` says otherwise.
    fn set_rule(&self, spec: Value) -> Result<Value> {
        self.set_named_rule("rule", spec)
    }

    fn set_named_rule(&self, name: &str, spec: Value) -> Result<Value> {
        let mut all = json!({
            "sources": [{"apiVersion": "v1", "kind": MAP, "selector": {"matchLabels": {"share": "true"}}}],
            "spokes": {"selector": {"matchLabels": {"env": "prod"}}},
        });
        spec.as_object().into_iter().flatten().for_each(|(field, value)| all[field] = value.clone());
        self.apply("flotilla.dev/v1alpha1", RULE, name, json!({"spec": all}))
    }

    /// A ConfigMap that the rule copies, with `value` under the key `key`.
    fn share(&self, name: &str, value: &str) -> Result<Value> {
        self.apply("v1", MAP, name, json!({"metadata": {"labels": {"share": "true"}}, "data": {"key": value}}))
    }

    /// Waits until a cluster's ConfigMap in this namespace has `value`, and gives it.
    fn wait_for_value(&self, cluster: &Cluster, name: &str, value: &str) -> Result<Value> {
        eventually_eq(&format!("the value of {name}"), value, || cluster.field(MAP, &self.ns, name, "/data/key"))?;
        cluster.get(MAP, &self.ns, name)
    }

    /// Waits until the rule `rule` gives this reason for its present spec, and gives its status.
    fn wait_for_reason(&self, reason: &str) -> Result<Value> {
        self.wait_for(RULE, "rule", reason, "")
    }

    /// Also checks the rules that kstatus sets for conditions.
    fn wait_for(&self, kind: &str, name: &str, reason: &str, text: &str) -> Result<Value> {
        let mut object = eventually(&format!("{kind} {name} to say {reason} and {text:?}"), || {
            let object = self.hub.get(kind, &self.ns, name)?;
            let (status, ready) = (&object["status"], condition(&object, "Ready"));
            ensure!(status["observedGeneration"] == object["metadata"]["generation"], "it is behind: {status}");
            ensure!(ready["reason"] == reason && ready["message"].to_string().contains(text), "it says {status}");
            Ok(object)
        })?;
        let is_true = |type_| condition(&object, type_)["status"] == "True";
        assert_eq!(is_true("Ready"), matches!(reason, "Synced" | "NoSpokes" | "NoSources" | "Connected"));
        if kind == RULE {
            let stalling = ["Forbidden", "ControllerForbidden", "KindNotServed", "InvalidRule", "Conflict", "Rejected"];
            assert_eq!(
                (is_true("Stalled"), is_true("Reconciling")),
                (stalling.contains(&reason), reason == "Progressing")
            );
        }
        Ok(object["status"].take())
    }
}

fn merged(base: Value, more: Value) -> Value {
    match (base, more) {
        (Value::Object(mut base), Value::Object(more)) => {
            for (key, value) in more {
                let old = base.remove(&key).unwrap_or_default();
                base.insert(key, merged(old, value));
            }
            base.into()
        }
        (_, more) => more,
    }
}

fn named(api_version: &str, kind: &str, names: &[&str]) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "names": names})
}
