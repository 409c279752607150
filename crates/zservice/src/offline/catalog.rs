//! The objects of the input files, checked and defaulted as an API server with our CRDs would.

use std::collections::BTreeMap;
use std::fmt;

use common::Key;
use common::manifest::Document;
use common::selector::{is_dns_label, is_dns_subdomain};
use common::text::truncate;
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::core::cel::{CompiledSchema, Validator, apply_defaults, compile_schema};
use serde_json::{Value, json};

use super::Findings;
use super::lint::{self, schema_of};
use super::schema::{Checker, as_stored};
use crate::api::{self, API_VERSION, GROUP, InputKind};
use crate::plan::inputs::Input;
use crate::plan::merge::as_map;

pub(super) struct Entry {
    file: String,
    kind: String,
    pub key: Key,
    pub object: Value,
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, key) = (truncate(&self.kind, 128), truncate(&self.key.to_string(), 512));
        write!(f, "{}: {} {}", self.file, kind.escape_debug(), key.escape_debug())
    }
}

#[derive(Default)]
pub(super) struct Catalog {
    /// In the order of the input.
    entries: Vec<Entry>,
    positions: BTreeMap<(String, Key), usize>,
}

struct Rules {
    schemas: BTreeMap<String, (Value, CompiledSchema)>,
    pod_template: Value,
    checker: Checker,
    cel: Validator,
}

impl Catalog {
    pub(super) fn read(documents: Vec<Document>, namespace: Option<&str>, findings: &mut Findings) -> Self {
        let (mut catalog, mut rules) = (Self::default(), Rules::new());
        for Document { file, object } in documents {
            let text = |value: &Value| value.as_str().filter(|text| !text.is_empty()).map(str::to_owned);
            let (name, own_namespace) = (text(&object["metadata"]["name"]), text(&object["metadata"]["namespace"]));
            let (Some(version), Some(kind)) = (text(&object["apiVersion"]), text(&object["kind"])) else {
                let subject = name.map_or("a document".into(), |name| format!("object {name}"));
                findings.errors.add(format_args!("{file}: {subject}: apiVersion and kind are required"));
                continue;
            };
            let own_namespace = own_namespace.or(namespace.map(str::to_owned)).unwrap_or_else(|| "default".into());
            let key = Key::new(own_namespace, name.unwrap_or_else(|| "(no name)".into()));
            let is_account = kind == InputKind::ServiceAccount.to_string();
            // One of our kinds under another group is a slip, not someone else's object.
            let is_ours = version.split('/').next() == Some(GROUP) || !is_account && rules.schemas.contains_key(&kind);
            if !(is_ours || is_account && version == "v1") || namespace.is_some_and(|wanted| wanted != key.namespace) {
                continue;
            }
            let mut entry = Entry { file, kind, key, object };
            let mut found = Findings::<Vec<String>>::default();
            if is_ours && version != API_VERSION {
                found.errors.push(format!("apiVersion: must be {API_VERSION}"));
            } else {
                rules.check(&mut entry, &mut found);
            }
            let position =
                *catalog.positions.entry((entry.kind.clone(), entry.key.clone())).or_insert(catalog.entries.len());
            match catalog.entries.get(position) {
                Some(earlier) if earlier.object != entry.object => {
                    found.errors.push(format!("is also defined, differently, in {}; keep one", earlier.file));
                }
                _ => {}
            }
            found.errors.iter().for_each(|error| findings.errors.add(format_args!("{entry}: {error}")));
            found.warnings.iter().for_each(|warning| findings.warnings.add(format_args!("{entry}: {warning}")));
            if position == catalog.entries.len() {
                catalog.entries.push(entry);
            }
        }
        catalog
    }

    pub(super) fn services(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| entry.kind == "ZService")
    }

    pub(super) fn input(&self, kind: InputKind, namespace: &str, name: &str) -> Option<Input> {
        let position = self.positions.get(&(kind.to_string(), Key::new(namespace, name)))?;
        Some(Input::from_object(kind, &self.entries.get(*position)?.object))
    }
}

impl Rules {
    fn new() -> Self {
        let ours = api::crds().into_iter().map(|crd| {
            let mut schema = json!(crd.spec.versions)[0]["schema"]["openAPIV3Schema"].take();
            schema["properties"]["metadata"] = json!({"type": "object"});
            (crd.spec.names.kind, schema)
        });
        let schemas = ours.chain([(InputKind::ServiceAccount.to_string(), schema_of::<ServiceAccount>())]);
        let schemas = schemas.map(|(kind, schema)| (kind, (schema.clone(), compile_schema(&schema)))).collect();
        Self { schemas, pod_template: lint::pod_template_schema(), checker: Checker::default(), cel: Validator::new() }
    }

    /// Checks the entry, and fills in its namespace and defaults.
    fn check(&mut self, entry: &mut Entry, found: &mut Findings<Vec<String>>) {
        let Some((schema, cel_rules)) = self.schemas.get(&entry.kind) else {
            let kinds = "ZService, ZRunTemplate, ZProject, ZRegistry or ZCustomHost";
            return found.errors.push(format!("kind: must be {kinds}"));
        };
        let metadata = &entry.object["metadata"];
        if !is_dns_subdomain(&entry.key.name) {
            found.errors.push("metadata.name: must be text of lower-case letters, digits, '-' and '.'".into());
        }
        if !is_dns_label(&entry.key.namespace)
            || !(metadata["namespace"].is_null() || metadata["namespace"].is_string())
        {
            found.errors.push("metadata.namespace: must be text of lower-case letters, digits and '-'".into());
        }
        // Status and other metadata come along with `kubectl get -o yaml`, and play no part.
        let mut object = as_stored(&entry.object);
        let fields = as_map(&mut object);
        fields.retain(|field, _| !matches!(field.as_str(), "metadata" | "apiVersion" | "kind"));
        let mut object = apply_defaults(schema, &object);
        as_map(&mut object).remove("status");
        as_map(&mut object)
            .insert("metadata".into(), json!({"name": entry.key.name, "namespace": entry.key.namespace}));
        let report = self.checker.check(schema, &object, "");
        found.errors.extend(report.invalid.into_iter().chain(report.unknown));

        // As on a server, rules run only on an object that fits the schema.
        if found.errors.is_empty()
            && let Err(errors) = self.cel.validate_compiled(cel_rules, &object, None)
        {
            found.errors.extend(errors.into_vec().into_iter().map(|error| match error.field_path.as_str() {
                "" => error.message,
                path => format!("{path}: {}", error.message),
            }));
        }
        for field in ["template", "overrides"] {
            if let Some(layer) = object["spec"].get(field).filter(|layer| layer.is_object()) {
                let report = self.checker.check(&self.pod_template, layer, &format!("spec.{field}"));
                found.errors.extend(report.invalid);
                found.warnings.extend(report.unknown);
            }
        }
        entry.object = object;
    }
}
