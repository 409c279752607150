//! A custom object in the host's terms, and its status in the tenant's.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::rule::{Path, Rule, items};
use crate::plan::{
    event::renamer,
    labels::{self, Namespaces},
    marks::{self, Identity},
    metadata::Applied,
    object::{Link, Meta, Object, Strings, to_json},
    refusal::Refusal,
};

pub(super) const NOT_BODY: [&str; 4] = ["apiVersion", "kind", "metadata", "status"];

#[derive(Deserialize)]
pub(crate) struct WireCustom {
    metadata: Meta,
    #[serde(flatten)]
    fields: Map<String, Value>,
}

/// The whole body takes the place of a spec. Without a `rule`, as on the host, the links are those that we noted.
pub(crate) fn project(WireCustom { metadata, mut fields }: WireCustom, rule: Option<&Rule>) -> Object {
    let status = fields.get("status").and_then(|status| serde_json::value::to_raw_value(status).ok());
    fields.retain(|field, _| !NOT_BODY.contains(&field.as_str()));
    let mut body = Value::from(fields);
    let mut object = Object { status, ..Object::summarised(metadata, &body, Vec::new()) };
    let named = match rule {
        Some(rule) => references(rule, &mut body),
        None => Applied::read(&object).custom.map(|exchange| exchange.uses).unwrap_or_default(),
    };
    object.links = named.into_iter().map(|(kind, name)| link(&kind, name)).collect();
    object
}

fn link(kind: &str, name: String) -> Link {
    match kind {
        "Secret" => Link::Secret(name),
        "ConfigMap" => Link::ConfigMap(name),
        "PersistentVolumeClaim" => Link::Claim(name),
        "Service" => Link::Service(name),
        _ => Link::Other(name),
    }
}

/// The kinds and names that `body` refers to.
fn references(rule: &Rule, body: &mut Value) -> Vec<(String, String)> {
    let mut found = std::collections::BTreeSet::new();
    for (path, kind) in &rule.references {
        for value in path.values(body) {
            let name = value.get("name").unwrap_or(value).as_str().filter(|name| !name.is_empty());
            found.extend(name.map(|name| (kind.clone(), name.to_owned())));
        }
    }
    found.into_iter().collect()
}

/// What the copy should hold.
pub(crate) struct Body {
    pub fields: Value,
    /// The kinds and host names that it refers to.
    pub uses: Vec<(String, String)>,
}

impl Body {
    pub(crate) fn translate(identity: &Identity, rule: &Rule, tenant: &Object) -> Result<Self, Refusal> {
        let (mut fields, namespace): (Value, _) = (tenant.spec()?, tenant.meta.namespace.as_str());
        for (path, _) in &rule.references {
            for holder in path.holders(&mut fields) {
                redirect(identity, namespace, path, holder, &path.last)?;
            }
        }
        for path in &rule.selectors {
            for selector in path.values(&mut fields) {
                *selector = scope(identity, namespace, selector).ok_or_else(|| {
                    Refusal::unsupported(format!("{path}: expected a label selector or a map of labels; correct it"))
                })?;
            }
        }
        Ok(Self { uses: references(rule, &mut fields), fields })
    }

    /// Refuses an object whose selectors the host would store without their limit to this tenant.
    ///
    /// The tenant's schema is its own to write. One that gives a selector the wrong form would have the host prune it
    /// to an empty one, which selects everything.
    pub(crate) fn check_selectors(&self, identity: &Identity, rule: &Rule, mut stored: Value) -> Result<(), Refusal> {
        let is_scoped =
            |selector: &&mut Value| selector.get("matchLabels").unwrap_or(selector)[marks::TENANT] == identity.id;
        let mut sent = self.fields.clone();
        for path in &rule.selectors {
            if path.values(&mut stored).into_iter().filter(is_scoped).count() < path.values(&mut sent).len() {
                let problem = "the host does not keep a selector of this form; make the CRD the same on both sides";
                return Err(Refusal::unsupported(format!("{path}: {problem}")));
            }
        }
        Ok(())
    }
}

/// Gives the names in one field their host names. A `namespace` beside a `name` must be the object's own.
fn redirect(
    identity: &Identity,
    namespace: &str,
    path: &Path,
    holder: &mut Map<String, Value>,
    field: &str,
) -> Result<(), Refusal> {
    if let Some(given) =
        holder.get_mut("namespace").filter(|given| field == "name" && !given.is_null() && **given != "")
    {
        if *given != namespace {
            return Err(Refusal::denied(format!("{path}: a reference cannot leave its namespace; remove {given}")));
        }
        *given = identity.host_namespace.as_str().into();
    }
    for value in holder.get_mut(field).into_iter().flat_map(items) {
        match value {
            Value::String(name) if name.is_empty() => {}
            Value::String(name) => *name = identity.copy_name(namespace, name),
            Value::Object(inner) if inner.get("name").is_some_and(Value::is_string) => {
                redirect(identity, namespace, path, inner, "name")?;
            }
            Value::Object(inner) if inner.is_empty() => {}
            _ => {
                return Err(Refusal::unsupported(format!(
                    "{path}: expected a name, or an object with one; correct it"
                )));
            }
        }
    }
    Ok(())
}

/// An empty selector is taken for a label selector.
fn scope(identity: &Identity, namespace: &str, selector: &Value) -> Option<Value> {
    if let Some(labels) = Strings::deserialize(selector).ok().filter(|labels| !labels.is_empty()) {
        return Some(to_json(&labels::service_selector(identity, namespace, &labels)));
    }
    let is_known = selector.as_object()?.keys().all(|field| field == "matchLabels" || field == "matchExpressions");
    let selector = LabelSelector::deserialize(selector).ok().filter(|_| is_known)?;
    Some(to_json(&labels::pod_selector(identity, &selector, Namespaces::One(namespace))))
}

/// The host's status with the tenant's names. `None` if it has none.
///
/// `observed` is the tenant's generation that the host's current one stands for; an older one stands for an earlier.
/// Without it the numbers stay the host's.
pub(crate) fn status_for(identity: &Identity, tenant: &Object, host: &Object, observed: Option<i64>) -> Option<Value> {
    fn visit(value: &mut Value, text: &dyn Fn(&str) -> String) {
        match value {
            Value::String(found) => *found = text(found),
            Value::Array(list) => list.iter_mut().for_each(|item| visit(item, text)),
            Value::Object(fields) => fields.values_mut().for_each(|field| visit(field, text)),
            _ => {}
        }
    }
    let mut status = Some(host.status::<Value>()).filter(Value::is_object)?;
    visit(&mut status, &renamer(identity, tenant));
    let renumber = |holder: &mut Value| {
        if let Some((number, observed)) = holder.get_mut("observedGeneration").zip(observed)
            && let Some(seen) = number.as_i64()
        {
            *number = observed.saturating_sub(host.meta.generation.saturating_sub(seen).max(0)).max(0).into();
        }
    };
    renumber(&mut status);
    status.get_mut("conditions").into_iter().flat_map(items).for_each(renumber);
    Some(status)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::plan::testing::{identity, object, parse, wire};

    fn rule() -> Rule {
        let references = json!([
            {"path": "spec.secret", "kind": "Secret"},
            {"path": "spec.routes[*].to.name", "kind": "Service"},
        ]);
        let entry = json!({"group": "a.io", "version": "v1", "kind": "A", "references": references, "selectorPaths": ["spec.pods"]});
        Rule::all(&[parse(entry)]).unwrap().remove(0)
    }

    fn translated(spec: Value) -> Result<Body, Refusal> {
        Body::translate(&identity(), &rule(), &project(wire(json!({"spec": spec, "status": {"a": 1}})), Some(&rule())))
    }

    #[test]
    fn a_reference_is_a_name_a_list_or_an_object_with_a_name() {
        let host = |name| identity().copy_name("shop", name);
        for (given, expected) in [
            (json!({"secret": "db", "other": "db"}), json!({"secret": host("db"), "other": "db"})),
            (json!({"secret": ["a", ""]}), json!({"secret": [host("a"), ""]})),
            (json!({"secret": {"name": "a", "key": "k"}}), json!({"secret": {"name": host("a"), "key": "k"}})),
            (
                json!({"routes": [{"to": {"name": "a", "namespace": "shop"}}, {}]}),
                json!({"routes": [{"to": {"name": host("a"), "namespace": "team-a"}}, {}]}),
            ),
        ] {
            assert_eq!(translated(given).unwrap().fields, json!({"spec": expected}));
        }
    }

    #[test]
    fn what_cannot_be_translated_is_refused_rather_than_passed_on() {
        for (spec, path) in [
            (json!({"secret": 7}), "spec.secret"),
            (json!({"secret": {"secretName": "a"}}), "spec.secret"),
            (json!({"routes": [{"to": {"name": "a", "namespace": "kube-system"}}]}), "spec.routes.to.name"),
            (json!({"pods": "app=web"}), "spec.pods"),
            (json!({"pods": {"any": true}}), "spec.pods"),
        ] {
            assert!(translated(spec).err().unwrap().message.starts_with(path));
        }
    }

    #[test]
    fn a_selector_of_either_form_is_limited_to_the_tenant_and_must_survive() {
        let scope = labels::service_selector(&identity(), "shop", &parse(json!({"app": "web"})));
        for (given, expected) in [
            (json!({"app": "web"}), json!(scope)),
            (json!({"matchLabels": {"app": "web"}}), json!({"matchLabels": scope})),
        ] {
            let body = translated(json!({"pods": given})).unwrap();
            assert_eq!(body.fields["spec"]["pods"], expected);
            assert_eq!(body.check_selectors(&identity(), &rule(), body.fields.clone()), Ok(()));
            assert!(body.check_selectors(&identity(), &rule(), json!({"spec": {"pods": {}}})).is_err());
        }
    }

    #[test]
    fn status_has_the_tenants_names_and_generations() {
        let tenant = project(wire(json!({"spec": {"secret": "db"}})), Some(&rule()));
        let message = format!("read {}", identity().copy_name("shop", "db"));
        let status = json!({"observedGeneration": 3, "conditions": [{"observedGeneration": 2, "message": message}]});
        let host = object(json!({"metadata": {"generation": 3}, "status": status}));
        let expected =
            json!({"observedGeneration": 9, "conditions": [{"observedGeneration": 8, "message": "read db"}]});
        assert_eq!(status_for(&identity(), &tenant, &host, Some(9)), Some(expected));
    }
}
