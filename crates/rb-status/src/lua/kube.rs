//! The `kube` module that scripts may require.

use std::collections::{BTreeMap, BTreeSet};

use common::quantity::{Format, Quantity};
use mlua::{Lua, Table, Variadic};
use serde_json::{Map, Value, json};

use super::convert;
use crate::plan::tables;

type Arguments<'a> = &'a [mlua::Value];
type KubeFunction = fn(Arguments) -> Result<Value, String>;

const FUNCTIONS: [(&str, KubeFunction); 4] = [
    ("resourceAdd", resource_add),
    ("getResourceQuantity", resource_quantity),
    ("accuratePodRequirements", pod_requirements),
    ("getPodDependencies", pod_dependencies),
];

/// Each function answers as `pcall` does, so that the prelude can raise its error as a plain string.
pub(super) fn functions(lua: &Lua) -> mlua::Result<Table> {
    let table = lua.create_table()?;
    for (name, function) in FUNCTIONS {
        let call = move |lua: &Lua, arguments: Variadic<mlua::Value>| {
            let result = function(&arguments);
            let ok = result.is_ok();
            Ok((ok, convert::to_lua(lua, &result.unwrap_or_else(|error| format!("kube.{name}: {error}").into()))?))
        };
        table.set(name, lua.create_function(call)?)?;
    }
    Ok(table)
}

fn quantity(argument: &mlua::Value) -> Result<Quantity, String> {
    match argument {
        mlua::Value::Nil => Ok(Quantity::default()),
        mlua::Value::String(text) => text.to_string_lossy().parse::<Quantity>().map_err(|error| error.to_string()),
        other => Err(format!("a quantity must be a string, not {}", convert::type_name(other))),
    }
}

fn add(total: Quantity, term: Quantity) -> Result<Quantity, String> {
    total.checked_add(term).ok_or_else(|| "the sum is too large".into())
}

fn resource_add(arguments: Arguments) -> Result<Value, String> {
    let sum = arguments.iter().try_fold(Quantity::default(), |total, term| add(total, quantity(term)?))?;
    Ok(sum.to_string().into())
}

fn resource_quantity(arguments: Arguments) -> Result<Value, String> {
    let [argument] = arguments else { return Err("pass exactly one quantity".into()) };
    let quantity = quantity(argument)?;
    if quantity.is_negative() { Err(format!("{quantity} is negative")) } else { Ok(quantity.to_f64().into()) }
}

fn pod_spec(template: &Table) -> Result<Value, String> {
    let template = convert::from_lua(template).map_err(|error| format!("the pod template holds {error}"))?;
    Ok(template["spec"].clone())
}

/// Every value at a dotted path, going through the elements of any array on the way.
fn select<'a>(root: &'a Value, path: &str) -> Vec<&'a Value> {
    path.split('.').fold(vec![root], |found, key| {
        let children = found.into_iter().filter_map(|value| value.get(key));
        children.flat_map(|child| child.as_array().map_or(std::slice::from_ref(child), Vec::as_slice)).collect()
    })
}

/// The resource lists at `paths`, with a later list overriding an earlier one.
fn resources<'a>(owner: &'a Value, paths: &[&str]) -> Result<BTreeMap<&'a str, Quantity>, String> {
    let amounts = paths.iter().flat_map(|path| select(owner, path)).filter_map(Value::as_object).flatten();
    amounts
        .map(|(name, amount)| Ok((name.as_str(), Quantity::from_json(amount).map_err(|error| error.to_string())?)))
        .collect()
}

/// What one replica needs of a node: the containers together or the largest init container, plus the overhead.
fn pod_requirements(arguments: Arguments) -> Result<Value, String> {
    const CONTAINER: &[&str] = &["resources.limits", "resources.requests"];
    type Combine = fn(Quantity, Quantity) -> Result<Quantity, String>;
    let [mlua::Value::Table(template)] = arguments else { return Err("pass exactly one pod template".into()) };
    let spec = pod_spec(template)?;

    let mut totals: BTreeMap<&str, Quantity> = BTreeMap::new();
    let stages: [(Vec<&Value>, &[&str], Combine); 3] = [
        (select(&spec, "containers"), CONTAINER, add),
        (select(&spec, "initContainers"), CONTAINER, |total, amount| Ok(total.max(amount))),
        (vec![&spec], &["overhead"], add),
    ];
    for (owners, paths, combine) in stages {
        for owner in owners {
            for (name, amount) in resources(owner, paths)? {
                let total = totals.entry(name).or_default();
                *total = combine(*total, amount)?;
            }
        }
    }
    let requests = totals.into_iter().filter(|(_, total)| *total > Quantity::default()).map(|(name, total)| {
        let is_bytes = matches!(name, "memory" | "ephemeral-storage") || name.starts_with("hugepages-");
        let total = match name {
            "cpu" => Quantity::from_millis(total.millis()),
            _ => Quantity::from_units(total.units(), if is_bytes { Format::Binary } else { Format::Decimal }),
        };
        (name.to_owned(), total.to_string().into())
    });
    let mut requirements = json!({
        "resourceRequest": requests.collect::<Map<_, _>>(),
        "nodeClaim": {
            "nodeSelector": spec["nodeSelector"],
            "tolerations": spec["tolerations"],
            "hardNodeAffinity": spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"],
        },
    });
    tables::prune(&mut requirements, Value::is_null);
    Ok(if tables::is_empty_table(&requirements) { Value::Null } else { requirements })
}

/// For each kind: where a pod's spec, and where each of its containers, may name one.
const REFERENCES: [(&str, &[&str], &[&str]); 4] = [
    (
        "ConfigMap",
        &["volumes.configMap.name", "volumes.projected.sources.configMap.name"],
        &["envFrom.configMapRef.name", "env.valueFrom.configMapKeyRef.name"],
    ),
    (
        "Secret",
        &[
            "imagePullSecrets.name",
            "volumes.azureFile.secretName",
            "volumes.cephfs.secretRef.name",
            "volumes.cinder.secretRef.name",
            "volumes.csi.nodePublishSecretRef.name",
            "volumes.flexVolume.secretRef.name",
            "volumes.iscsi.secretRef.name",
            "volumes.projected.sources.secret.name",
            "volumes.rbd.secretRef.name",
            "volumes.scaleIO.secretRef.name",
            "volumes.secret.secretName",
            "volumes.storageos.secretRef.name",
        ],
        &["envFrom.secretRef.name", "env.valueFrom.secretKeyRef.name"],
    ),
    ("ServiceAccount", &["serviceAccountName"], &[]),
    ("PersistentVolumeClaim", &["volumes.persistentVolumeClaim.claimName"], &[]),
];

fn pod_dependencies(arguments: Arguments) -> Result<Value, String> {
    let (spec, namespace) = match arguments {
        [mlua::Value::Table(template), mlua::Value::Nil] => (pod_spec(template)?, "default".into()),
        [mlua::Value::Table(template), mlua::Value::String(name)] => (pod_spec(template)?, name.to_string_lossy()),
        _ => return Err("pass a pod template and a namespace".into()),
    };
    let containers = ["initContainers", "containers", "ephemeralContainers"].map(|list| select(&spec, list)).concat();
    let mut dependencies = Vec::new();
    for (kind, in_spec, in_container) in REFERENCES {
        let mut found: Vec<_> = in_spec.iter().flat_map(|path| select(&spec, path)).collect();
        found.extend(containers.iter().flat_map(|one| in_container.iter().flat_map(|path| select(one, path))));
        let names: BTreeSet<_> = found.into_iter().filter_map(Value::as_str).collect();
        let needed =
            names.into_iter().filter(|name| !name.is_empty() && (kind, *name) != ("ServiceAccount", "default"));
        dependencies
            .extend(needed.map(|name| json!({"apiVersion": "v1", "kind": kind, "namespace": namespace, "name": name})));
    }
    Ok(if dependencies.is_empty() { Value::Null } else { dependencies.into() })
}
