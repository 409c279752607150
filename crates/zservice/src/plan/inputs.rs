//! The shared objects that a render reads, and how a ZService's references lead to them.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::merge::items;
use super::{Reason, Verdict, digest};
use crate::api::{Definition, InputKind, InputVersion};

/// One version of a shared object, reduced to what rendering reads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Input {
    #[serde(flatten)]
    pub version: InputVersion,
    pub content: Arc<Value>,
}

/// The names of the Secrets that a ServiceAccount lists.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Account {
    pub image_pull_secrets: Vec<String>,
    pub secrets: Vec<String>,
}

impl Input {
    /// From a whole object as the API server stores it.
    pub(crate) fn from_object(kind: InputKind, object: &Value) -> Self {
        let content = if kind == InputKind::ServiceAccount {
            let names = |field: &str| -> Vec<&str> {
                let is_local = |entry: &&Value| match entry["namespace"].as_str() {
                    None | Some("") => true,
                    Some(namespace) => object["metadata"]["namespace"] == namespace,
                };
                let names = items(&object[field]).iter().filter(is_local).filter_map(|entry| entry["name"].as_str());
                names.filter(|name| !name.is_empty()).collect()
            };
            json!({"imagePullSecrets": names("imagePullSecrets"), "secrets": names("secrets")})
        } else {
            let mut spec = object["spec"].as_object().cloned().unwrap_or_default();
            spec.remove("rollout");
            spec.into()
        };
        let name = object["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        Self { version: InputVersion { kind, name, hash: digest(&content) }, content: Arc::new(content) }
    }

    /// Stands for an optional account that does not exist, so that its creation without Secrets changes nothing.
    pub(crate) fn absent_account(name: &str) -> Self {
        Self::from_object(InputKind::ServiceAccount, &json!({"metadata": {"name": name}}))
    }

    /// Stands for an object that exists and cannot be read, so that it fails in stages like any other bad edit.
    pub(crate) fn unreadable(kind: InputKind, name: &str, problem: &str) -> Self {
        let content = json!(problem);
        Self {
            version: InputVersion { kind, name: name.to_owned(), hash: digest(&content) },
            content: Arc::new(content),
        }
    }

    pub(crate) fn decode<T: DeserializeOwned>(&self) -> Result<T, Verdict> {
        if let Some(problem) = self.content.as_str() {
            return Err(Verdict::stalled(Reason::InvalidSpec, format!("{}: {problem}", self.version)));
        }
        T::deserialize(&*self.content)
            .map_err(|error| Verdict::stalled(Reason::InvalidSpec, format!("{}: spec: {error}", self.version)))
    }
}

/// Follows the references of `definition`. `find` gives an object's current version, and `choose`
/// may put an older one in its place.
pub(crate) fn resolve(
    definition: &Definition,
    find: &dyn Fn(InputKind, &str) -> Option<Input>,
    mut choose: impl FnMut(Input) -> Input,
) -> Result<Vec<Input>, Verdict> {
    let mut inputs = Vec::<Input>::new();
    let mut missing = Vec::new();
    let mut need = |kind: InputKind, name: &str, named_by: &str| {
        let input = find(kind, name).map(&mut choose);
        match &input {
            Some(input) if !inputs.contains(input) => inputs.push(input.clone()),
            Some(_) => {}
            None => missing.push(format!("{kind} {name}, named by {named_by}, does not exist")),
        }
        input
    };

    let template =
        definition.run_template.as_ref().and_then(|name| need(InputKind::ZRunTemplate, name, "spec.runTemplate"));
    if let Some(project) = definition.project.as_ref().and_then(|name| need(InputKind::ZProject, name, "spec.project"))
    {
        let registry = project.content["registry"].as_str().unwrap_or_default();
        need(InputKind::ZRegistry, registry, &format!("spec.registry of {}", project.version));
    }
    for name in &definition.custom_hosts {
        need(InputKind::ZCustomHost, name, "spec.customHosts");
    }
    if let Some(user) = &definition.user {
        need(InputKind::ServiceAccount, user, "spec.user");
    } else {
        let name = implied_account(definition, template.as_ref());
        inputs.push(choose(find(InputKind::ServiceAccount, name).unwrap_or_else(|| Input::absent_account(name))));
    }

    if missing.is_empty() {
        return Ok(inputs);
    }
    let message = format!("{}; create it in this namespace or correct the name", missing.join("; "));
    Err(Verdict::stalled(Reason::MissingReference, message))
}

/// The account that the pods run as when `user` is not set.
fn implied_account<'a>(definition: &'a Definition, template: Option<&'a Input>) -> &'a str {
    let layers = [definition.overrides.as_ref(), template.map(|template| &template.content["template"])];
    let named_in = |field: &str| {
        layers.iter().flatten().find_map(|layer| layer["spec"][field].as_str()).filter(|name| !name.is_empty())
    };
    named_in("serviceAccountName").or_else(|| named_in("serviceAccount")).unwrap_or("default")
}

/// The objects that a definition names itself.
pub(crate) fn direct_references(definition: &Definition) -> Vec<(InputKind, String)> {
    let single = [
        (InputKind::ZRunTemplate, &definition.run_template),
        (InputKind::ZProject, &definition.project),
        (InputKind::ServiceAccount, &definition.user),
    ];
    let single = single.into_iter().filter_map(|(kind, name)| Some((kind, name.clone()?)));
    single.chain(definition.custom_hosts.iter().map(|name| (InputKind::ZCustomHost, name.clone()))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::fixtures::{definition, finder, shared};

    fn resolved(spec: Value, objects: &[Input]) -> Result<Vec<String>, Verdict> {
        let inputs = resolve(&definition(spec), &finder(objects), |input| input)?;
        Ok(inputs.iter().map(|input| input.version.to_string()).collect())
    }

    #[test]
    fn no_reference_is_mandatory() {
        assert_eq!(resolved(json!({"image": "app"}), &[]).unwrap(), ["ServiceAccount default"]);
    }

    #[test]
    fn every_missing_object_is_named_with_its_referrer() {
        let project = shared(InputKind::ZProject, "cart", json!({"registry": "corp"}));
        let verdict = resolved(json!({"project": "cart", "user": "robot"}), &[project]).unwrap_err();
        assert_eq!(verdict.reason, Reason::MissingReference);
        assert!(verdict.message.contains("ZRegistry corp, named by spec.registry of ZProject cart"), "{verdict:?}");
        assert!(verdict.message.contains("ServiceAccount robot, named by spec.user"), "{verdict:?}");
    }

    #[test]
    fn the_implied_account_comes_from_the_last_layer_that_names_one() {
        let template =
            [shared(InputKind::ZRunTemplate, "t", json!({"template": {"spec": {"serviceAccountName": "a"}}}))];
        assert_eq!(resolved(json!({"runTemplate": "t"}), &template).unwrap()[1], "ServiceAccount a");
        let overridden = json!({"runTemplate": "t", "overrides": {"spec": {"serviceAccountName": "b"}}});
        assert_eq!(resolved(overridden, &template).unwrap()[1], "ServiceAccount b");
    }

    #[test]
    fn rollout_settings_and_account_metadata_are_not_inputs() {
        let host = |rollout: Value| shared(InputKind::ZRegistry, "r", json!({"host": "a.example", "rollout": rollout}));
        assert_eq!(host(json!({"maxFailed": 1})), host(json!({"suspend": true})));
        let account = json!({"metadata": {"name": "a", "labels": {"x": "y"}}, "automountServiceAccountToken": false});
        assert_eq!(Input::from_object(InputKind::ServiceAccount, &account), Input::absent_account("a"));
    }
}
