//! Where and how urgently a pod runs: selectors, affinity, spread, tolerations and classes.

use k8s_openapi::{
    api::core::v1::{
        Affinity, NodeAffinity, NodeSelectorRequirement, NodeSelectorTerm, PodAffinityTerm, PodSpec, Toleration,
        TopologySpreadConstraint,
    },
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};

use super::{Source, Surroundings};
use crate::plan::{
    labels::{self, Namespaces},
    node,
    object::{Object, Strings, non_empty},
    refusal::Refusal,
    settings,
};

pub(super) fn translate(source: Source<'_>, around: &Surroundings<'_>, host: &mut PodSpec) -> Result<(), Refusal> {
    let (spec, classes) = (source.spec, &source.settings.spec.classes);
    if let Some(node) = source.pod.node()
        && !around.node_labels.is_some_and(|labels| source.settings.allows_node(labels))
    {
        return Err(Refusal::denied(format!("spec.nodeName: {node:?} is not a node that this cluster may use")));
    }
    host.node_selector = Some(node_selector(source)?).filter(|selector| !selector.is_empty());
    host.tolerations = non_empty(tolerations(source));

    let mut affinity = spec.affinity.clone().unwrap_or_default();
    check_unions(&mut affinity, around.namespaces.len())?;
    pod_terms(&mut affinity).for_each(|term| translate_term(source, around.namespaces, term));
    affinity.node_affinity = node_affinity(source, source.pod.node());
    host.affinity = Some(affinity).filter(|affinity| *affinity != Affinity::default());
    let spread =
        spec.topology_spread_constraints.iter().flatten().map(|constraint| translate_spread(source, constraint));
    host.topology_spread_constraints = non_empty(spread.collect());

    let mapped = spec.priority_class_name.as_ref().and_then(|name| classes.priority.map.get(name));
    host.priority_class_name =
        classes.priority.force.as_ref().or(mapped).or(classes.priority.default.as_ref()).cloned();
    let runtime = spec.runtime_class_name.as_deref();
    host.runtime_class_name = settings::host_class(&classes.runtime, runtime, "spec.runtimeClassName", "runtime")?;
    Ok(())
}

pub(super) fn node_selector(source: Source<'_>) -> Result<Strings, Refusal> {
    let mut selector = source.spec.node_selector.clone().unwrap_or_default();
    for (key, value) in &source.settings.spec.nodes.selector.match_labels {
        if let Some(asked) = selector.insert(key.clone(), value.clone()).filter(|asked| asked != value) {
            let message =
                format!("spec.nodeSelector: this cluster may only use nodes with {key}={value}, not {asked:?}");
            return Err(Refusal::denied(message));
        }
    }
    Ok(selector)
}

/// The pod's node affinity, narrowed to the tenant's nodes and to the node `pin`.
///
/// A node name would bypass the host's scheduler, and with it taints and free room.
pub(super) fn node_affinity(source: Source<'_>, pin: Option<&str>) -> Option<NodeAffinity> {
    let own = source.spec.affinity.as_ref().and_then(|affinity| affinity.node_affinity.clone());
    let requirement = |key: &str, operator: String, values: &[String]| NodeSelectorRequirement {
        key: key.into(),
        operator,
        values: non_empty(values.to_vec()),
    };
    let expressions = source.settings.spec.nodes.selector.match_expressions.iter();
    let expressions: Vec<_> =
        expressions.map(|e| requirement(&e.key, format!("{:?}", e.operator), &e.values)).collect();
    let fields: Vec<_> = pin.iter().map(|node| requirement("metadata.name", "In".into(), &[(*node).into()])).collect();
    if expressions.is_empty() && fields.is_empty() {
        return own;
    }
    // Ours go first: the host lets a gated pod's requirements grow only at the end.
    let narrow = |term: NodeSelectorTerm| NodeSelectorTerm {
        match_expressions: non_empty([expressions.clone(), term.match_expressions.unwrap_or_default()].concat()),
        match_fields: non_empty([fields.clone(), term.match_fields.unwrap_or_default()].concat()),
    };
    let mut affinity = own.unwrap_or_default();
    let terms =
        &mut affinity.required_during_scheduling_ignored_during_execution.get_or_insert_default().node_selector_terms;
    if terms.is_empty() {
        terms.push(narrow(NodeSelectorTerm::default()));
    } else {
        // An empty term matches no node, and must go on matching none.
        let is_empty =
            |term: &NodeSelectorTerm| term.match_expressions.iter().chain(&term.match_fields).all(Vec::is_empty);
        terms.iter_mut().filter(|term| !is_empty(term)).for_each(|term| *term = narrow(term.clone()));
    }
    Some(affinity)
}

pub(super) fn tolerations(source: Source<'_>) -> Vec<Toleration> {
    let nodes = &source.settings.spec.nodes;
    let allowed = |key: &String| {
        !key.is_empty()
            && ([node::NOT_READY, node::UNREACHABLE].contains(&key.as_str())
                || nodes.allowed_toleration_keys.contains(key))
    };
    let own =
        source.spec.tolerations.iter().flatten().filter(|toleration| toleration.key.as_ref().is_some_and(allowed));
    own.filter(|toleration| !nodes.tolerations.contains(toleration)).chain(&nodes.tolerations).cloned().collect()
}

fn pod_terms(affinity: &mut Affinity) -> impl Iterator<Item = &mut PodAffinityTerm> {
    let Affinity { pod_affinity, pod_anti_affinity, node_affinity: _ } = affinity;
    let near = pod_affinity.iter_mut().map(|rules| {
        (
            &mut rules.required_during_scheduling_ignored_during_execution,
            &mut rules.preferred_during_scheduling_ignored_during_execution,
        )
    });
    let apart = pod_anti_affinity.iter_mut().map(|rules| {
        (
            &mut rules.required_during_scheduling_ignored_during_execution,
            &mut rules.preferred_during_scheduling_ignored_during_execution,
        )
    });
    near.chain(apart).flat_map(|(required, preferred)| {
        required
            .iter_mut()
            .flatten()
            .chain(preferred.iter_mut().flatten().map(|weighted| &mut weighted.pod_affinity_term))
    })
}

/// Whether a term has both a list of namespaces and a selector. No one host selector can express their union.
pub(crate) fn needs_namespace_list(spec: &PodSpec) -> bool {
    let mut affinity = spec.affinity.clone().unwrap_or_default();
    pod_terms(&mut affinity).any(|term| term.namespace_selector.is_some() && term.namespaces.is_some())
}

/// Each such term tests every namespace, and may then name them all.
fn check_unions(affinity: &mut Affinity, namespaces: usize) -> Result<(), Refusal> {
    const MAX_TESTS: usize = 500_000;
    let tests = pod_terms(affinity).filter(|term| term.namespaces.is_some()).filter_map(|term| {
        let LabelSelector { match_labels, match_expressions } = term.namespace_selector.as_ref()?;
        Some(match_labels.iter().flatten().count() + match_expressions.iter().flatten().count())
    });
    if tests.sum::<usize>() * namespaces <= MAX_TESTS {
        return Ok(());
    }
    Err(Refusal::unsupported(
        "spec.affinity: too many terms have both namespaces and namespaceSelector for a cluster of this size; give each term only one of them",
    ))
}

fn translate_term(source: Source<'_>, all_namespaces: &[&Object], term: &mut PodAffinityTerm) {
    let PodAffinityTerm {
        label_selector,
        match_label_keys,
        mismatch_label_keys,
        namespace_selector,
        namespaces,
        topology_key,
    } = std::mem::take(term);
    let mut listed = namespaces.unwrap_or_default();
    let scope = match &namespace_selector {
        None if listed.is_empty() => Namespaces::One(source.namespace()),
        None => Namespaces::Listed(listed),
        Some(selector) if listed.is_empty() || *selector == LabelSelector::default() => Namespaces::Selected(selector),
        Some(selector) => {
            let matches = labels::matcher(selector);
            let selected = all_namespaces.iter().filter(|namespace| matches(&namespace.meta.labels));
            listed.extend(selected.map(|namespace| namespace.meta.name.clone()));
            listed.sort();
            listed.dedup();
            Namespaces::Listed(listed)
        }
    };
    let label_selector = label_selector.map(|mut selector| {
        fold_label_keys(source, &mut selector, match_label_keys, "In");
        fold_label_keys(source, &mut selector, mismatch_label_keys, "NotIn");
        labels::pod_selector(&source.settings.identity, &selector, scope)
    });
    *term = PodAffinityTerm { label_selector, topology_key, ..PodAffinityTerm::default() };
}

fn translate_spread(source: Source<'_>, constraint: &TopologySpreadConstraint) -> TopologySpreadConstraint {
    let mut host = constraint.clone();
    let TopologySpreadConstraint {
        label_selector,
        match_label_keys,
        max_skew: _,
        min_domains: _,
        node_affinity_policy: _,
        node_taints_policy: _,
        topology_key: _,
        when_unsatisfiable: _,
    } = &mut host;
    let keys = match_label_keys.take();
    if let Some(selector) = label_selector {
        fold_label_keys(source, selector, keys, "In");
        *selector = labels::pod_selector(&source.settings.identity, selector, Namespaces::One(source.namespace()));
    }
    host
}

/// Newer API servers have done this already, and kept the keys.
fn fold_label_keys(source: Source<'_>, selector: &mut LabelSelector, keys: Option<Vec<String>>, operator: &str) {
    for key in keys.into_iter().flatten() {
        let requirements = selector.match_expressions.get_or_insert_default();
        let folded = requirements.iter().any(|requirement| requirement.key == key && requirement.operator == operator);
        if let Some(value) = source.pod.label(&key).filter(|_| !folded) {
            requirements.push(labels::requirement(&key, operator, vec![value.into()]));
        }
    }
}
