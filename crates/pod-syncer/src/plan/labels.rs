//! Labels and selectors on the host. Keys are hashed, so a tenant's pod can match no selector but its own tenant's.

use common::hash::name_hash;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};

use super::{
    marks::{self, Identity},
    object::{Strings, non_empty},
};

const NAMESPACE_LABEL_PREFIX: &str = "n.flotilla.dev/";

/// The host key of an object's label.
pub(crate) fn own_key(key: &str) -> String {
    format!("l.flotilla.dev/{}", name_hash(&[key]))
}

/// The host key, on a pod, of a label of its namespace.
pub(crate) fn namespace_key(key: &str) -> String {
    format!("{NAMESPACE_LABEL_PREFIX}{}", name_hash(&[key]))
}

pub(crate) fn is_namespace_key(key: &str) -> bool {
    key.starts_with(NAMESPACE_LABEL_PREFIX)
}

pub(crate) fn translate(labels: &Strings, host_key: fn(&str) -> String) -> Strings {
    labels.iter().map(|(key, value)| (host_key(key), value.clone())).collect()
}

/// The tenant namespaces that a selector reaches into.
pub(crate) enum Namespaces<'a> {
    One(&'a str),
    Listed(Vec<String>),
    Selected(&'a LabelSelector),
}

/// A Service's selector.
pub(crate) fn service_selector(identity: &Identity, namespace: &str, selector: &Strings) -> Strings {
    let mut translated = translate(selector, own_key);
    translated.extend(marks::strings([(marks::TENANT, identity.id.as_str()), (marks::NAMESPACE, namespace)]));
    translated
}

/// A selector for the host pods of the tenant pods that `selector` matches in `namespaces`.
pub(crate) fn pod_selector(identity: &Identity, selector: &LabelSelector, namespaces: Namespaces<'_>) -> LabelSelector {
    let mut labels = marks::strings([(marks::TENANT, identity.id.as_str())]);
    let mut requirements = Vec::new();
    let mut add =
        |selector: &LabelSelector, host_key: fn(&str) -> String| {
            labels.extend(selector.match_labels.iter().flat_map(|labels| translate(labels, host_key)));
            requirements.extend(selector.match_expressions.iter().flatten().map(|requirement| {
                LabelSelectorRequirement { key: host_key(&requirement.key), ..requirement.clone() }
            }));
        };
    add(selector, own_key);
    match namespaces {
        Namespaces::Selected(selector) => add(selector, namespace_key),
        Namespaces::One(namespace) => drop(labels.insert(marks::NAMESPACE.into(), namespace.into())),
        Namespaces::Listed(names) => requirements.push(requirement(marks::NAMESPACE, "In", names)),
    }
    LabelSelector { match_labels: Some(labels), match_expressions: non_empty(requirements) }
}

pub(crate) fn requirement(key: &str, operator: &str, values: Vec<String>) -> LabelSelectorRequirement {
    LabelSelectorRequirement { key: key.into(), operator: operator.into(), values: Some(values) }
}

/// A selector with an unknown operator matches nothing.
pub(crate) fn matches(selector: &LabelSelector, labels: &Strings) -> bool {
    matcher(selector)(labels)
}

/// Like [`matches`], for testing many objects.
pub(crate) fn matcher(selector: &LabelSelector) -> impl Fn(&Strings) -> bool + use<> {
    use kube::core::{Selector, SelectorExt};
    let selector = Selector::try_from(selector.clone());
    move |labels| selector.as_ref().is_ok_and(|selector| selector.matches(labels))
}

#[cfg(test)]
mod tests {
    use proptest::{collection, prelude::*};

    use super::*;
    use crate::plan::testing::{identity, seeded};

    fn labels() -> impl Strategy<Value = Strings> {
        collection::btree_map("[a-c]", "[x-y]", 0..3)
    }

    fn selector() -> impl Strategy<Value = LabelSelector> {
        let expression = ("[a-c]", 0..4usize, "[x-y]").prop_map(|(key, operator, value)| LabelSelectorRequirement {
            key,
            operator: ["In", "NotIn", "Exists", "DoesNotExist"][operator].into(),
            values: (operator < 2).then(|| vec![value]),
        });
        (collection::btree_map("[a-c]", "[x-y]", 0..2), collection::vec(expression, 0..2)).prop_map(
            |(labels, expressions)| LabelSelector { match_labels: Some(labels), match_expressions: Some(expressions) },
        )
    }

    fn on_host(tenant: &Identity, namespace: &str, pod: &Strings, of_namespace: &Strings) -> Strings {
        let mut labels = service_selector(tenant, namespace, pod);
        labels.extend(translate(of_namespace, namespace_key));
        labels
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_selector_matches_the_same_pods_and_no_others(selector in selector(), pod in labels()) {
            let translated = pod_selector(&identity(), &selector, Namespaces::One("shop"));
            let on_host = |tenant, namespace| on_host(&tenant, namespace, &pod, &Strings::new());
            prop_assert_eq!(matches(&translated, &on_host(identity(), "shop")), matches(&selector, &pod));
            prop_assert!(!matches(&translated, &on_host(identity(), "other")));
            prop_assert!(!matches(&translated, &on_host(Identity::new("team-a", "prod"), "shop")));
            prop_assert!(!matches(&translated, &pod));
        }

        #[test]
        fn namespace_selectors_stay_apart_from_pod_selectors(
            pods in selector(), namespaces in selector(), pod in labels(), namespace in labels(),
        ) {
            let translated = pod_selector(&identity(), &pods, Namespaces::Selected(&namespaces));
            let expected = matches(&pods, &pod) && matches(&namespaces, &namespace);
            prop_assert_eq!(matches(&translated, &on_host(&identity(), "any", &pod, &namespace)), expected);
        }
    }
}
