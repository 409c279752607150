//! `rb-status aggregate`: the controller's decisions for objects in files, without a cluster.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use common::manifest::{self, Document};
use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::api::binding::{Binding, Item, WireBinding};
use crate::api::config::{CUSTOMIZATION_KIND, Customization, WEBHOOK_CONFIGURATION_KIND, WebhookConfiguration};
use crate::api::template::Template;
use crate::api::work::{WireWork, Work};
use crate::api::{Identity, Scope};
use crate::interpreters::Interpreters;
use crate::lua::{Patience, Printing};
use crate::plan::rules::Input;
use crate::plan::{self, items};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// YAML or JSON files with a template, its binding or Works, and any customization; - is the standard input
    #[arg(short = 'f', long = "filename", value_name = "FILE", required = true, num_args = 1..)]
    files: Vec<PathBuf>,

    /// Form of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: Output,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Output {
    Yaml,
    Json,
}

#[derive(Serialize)]
struct Report {
    template: String,
    rule: String,
    status: Option<Value>,
}

/// A binding, and the items that its status has.
type GivenBinding = (Scope, Binding, Vec<Item>);

/// The objects of the files, by their part in the job.
#[derive(Default)]
struct Objects {
    bindings: Vec<GivenBinding>,
    works: Vec<Work>,
    customizations: Vec<Customization>,
    configurations: Vec<WebhookConfiguration>,
    others: Vec<(Identity, Map<String, Value>)>,
}

/// Finds a template's bindings and Works without a search through all of them.
#[derive(Default)]
struct Index<'a> {
    bindings: HashMap<&'a Identity, Vec<&'a GivenBinding>>,
    /// Positions in [`Objects::works`].
    works_by_id: HashMap<(Scope, &'a str), Vec<usize>>,
    works_by_manifest: HashMap<&'a Identity, Vec<usize>>,
}

impl<'a> Index<'a> {
    fn new(objects: &'a Objects) -> Self {
        let mut index = Self::default();
        for binding in &objects.bindings {
            index.bindings.entry(&binding.1.spec.template).or_default().push(binding);
        }
        for (position, work) in objects.works.iter().enumerate() {
            for id in Scope::ALL.into_iter().filter_map(|scope| Some((scope, work.ids.get(scope)?))) {
                index.works_by_id.entry(id).or_default().push(position);
            }
            for manifest in work.manifests.iter().flatten() {
                index.works_by_manifest.entry(&manifest.identity).or_default().push(position);
            }
        }
        index
    }
}

pub(crate) fn run(args: Args) -> Result<()> {
    let documents = manifest::read(&args.files)?;
    manifest::without_objects(&args.files, &documents).for_each(|warning| eprintln!("warning: {warning}"));
    let objects = Objects::sort(documents)?;
    let reports = tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(objects.reports())?;
    let text = match args.output {
        Output::Yaml => manifest::to_yaml(&reports)?,
        Output::Json => {
            reports.iter().map(|report| Ok(serde_json::to_string_pretty(report)? + "\n")).collect::<Result<_>>()?
        }
    };
    Ok(std::io::stdout().write_all(text.as_bytes())?)
}

/// Goes through text, because statuses are kept as raw JSON.
fn decode<T: DeserializeOwned>(object: &Value) -> Result<T> {
    Ok(common::json::decode(object.to_string().as_bytes())?)
}

/// An object that has not been applied yet gets the generation that the API server would give it.
fn with_generation(object: Value) -> Result<Map<String, Value>> {
    let mut fields: Map<String, Value> = serde_json::from_value(object)?;
    if let Some(Value::Object(metadata)) = fields.get_mut("metadata") {
        let generation = metadata.entry("generation").or_insert(1.into());
        ensure!(generation.is_i64(), "metadata.generation must be a whole number, without quotes");
    }
    Ok(fields)
}

impl Objects {
    fn sort(documents: Vec<Document>) -> Result<Self> {
        let mut identified = Vec::with_capacity(documents.len());
        for Document { file, object } in documents {
            for field in ["apiVersion", "kind", "metadata/name"] {
                let text = object.pointer(&format!("/{field}")).and_then(Value::as_str).unwrap_or_default();
                let kind = object["kind"].as_str().unwrap_or("object");
                ensure!(!text.is_empty(), "{file}: one {kind} has no {}; add it", field.replace('/', "."));
            }
            let identity = Identity::of(&object).with_context(|| format!("{file}: metadata.namespace"))?;
            identified.push((identity, file, object));
        }
        // As with `kubectl apply`, an object given twice counts once, in its last form.
        let mut seen = HashSet::new();
        let mut objects = Self::default();
        for (identity, file, object) in identified.into_iter().rev() {
            if seen.insert(identity.clone()) {
                objects.add(&identity, object).with_context(|| format!("{file}: {identity}"))?;
            }
        }
        objects.others.reverse();
        Ok(objects)
    }

    fn add(&mut self, identity: &Identity, object: Value) -> Result<()> {
        let (group, kind) = (identity.type_name.group_and_version().0, &*identity.type_name.kind);
        let scope = Scope::ALL.into_iter().find(|scope| scope.kind() == kind);
        match (group, kind, scope) {
            ("work.karmada.io", _, Some(scope)) => {
                let wire: WireBinding = decode(&object)?;
                let items = wire.items().to_vec();
                self.bindings.push((scope, wire.into(), items));
            }
            ("work.karmada.io", "Work", _) => self.works.push(decode::<WireWork>(&object)?.into()),
            ("config.karmada.io", CUSTOMIZATION_KIND, _) => self.customizations.push(decode(&object)?),
            ("config.karmada.io", WEBHOOK_CONFIGURATION_KIND, _) => self.configurations.push(decode(&object)?),
            _ => self.others.push((identity.clone(), with_generation(object)?)),
        }
        Ok(())
    }

    /// One report for each object that a binding or a Work names.
    async fn reports(&self) -> Result<Vec<Report>> {
        let interpreters = Interpreters::new(&self.customizations, &self.configurations, Printing::ToStderr);
        let (index, mut reports) = (Index::new(self), Vec::new());
        for (identity, object) in &self.others {
            let Some((items, awaits_clusters)) = self.items_of(&index, identity) else { continue };
            Self::warn_if_replaced(&index, identity, object);
            let template = Template::keep_whole(object.clone(), &identity.type_name);
            let (rule, status) = match interpreters.find(&identity.type_name) {
                Some(interpreter) => {
                    let input = Input { template: &template, items: &items, awaits_clusters, now: Timestamp::now() };
                    let status = interpreter.aggregate(input, None, Patience::Full).await;
                    (interpreter.to_string(), status.map_err(|error| anyhow!("{identity}: {interpreter}: {error}"))?)
                }
                None => ("none".into(), template.parse_status()?),
            };
            reports.push(Report { template: identity.to_string(), rule, status });
        }
        if reports.is_empty() {
            let manifests = self.works.iter().flat_map(|work| work.manifests.iter().flatten());
            let bound = self.bindings.iter().map(|(_, binding, _)| &binding.spec.template);
            match bound.chain(manifests.map(|manifest| &manifest.identity)).next() {
                Some(template) => bail!("the files do not hold the template {template}; add it"),
                None => {
                    bail!("the files hold no binding and no Work with a manifest; add the template's binding or Works")
                }
            }
        }
        self.warn_of_unused_customizations();
        Ok(reports)
    }

    /// A template's items and whether more are awaited: from its Works if any are given, or else from its binding.
    fn items_of(&self, index: &Index<'_>, template: &Identity) -> Option<(Vec<Item>, bool)> {
        let binding = index.bindings.get(template).and_then(|bindings| bindings.first().copied());
        let id = binding.and_then(|(scope, binding, _)| Some((*scope, binding.ids.get(*scope)?)));
        let candidates = [id.and_then(|id| index.works_by_id.get(&id)), index.works_by_manifest.get(template)];
        let candidates: BTreeSet<_> = candidates.into_iter().flatten().flatten().collect();
        let belongs = |work: &&Work| match id {
            Some((scope, id)) if work.ids.get(scope).is_some() => work.ids.get(scope) == Some(id),
            _ => work.manifests.iter().flatten().any(|manifest| manifest.identity == *template),
        };
        let works: Vec<_> = candidates.into_iter().map(|position| &self.works[*position]).filter(belongs).collect();
        let items = if works.is_empty() {
            binding?.2.clone()
        } else {
            let collected = items::collect(template, works);
            collected.problems.iter().for_each(|problem| eprintln!("warning: {problem}"));
            collected.items
        };
        let awaits_clusters =
            binding.is_some_and(|(_, binding, _)| plan::binding::awaits_clusters(&binding.spec, &items));
        Some((items, awaits_clusters))
    }

    fn warn_if_replaced(index: &Index<'_>, template: &Identity, object: &Map<String, Value>) {
        let Some(uid) = object.get("metadata").and_then(|metadata| metadata["uid"].as_str()) else { return };
        let mut specs = index.bindings.get(template).into_iter().flatten().map(|(_, binding, _)| &binding.spec);
        if specs.any(|spec| !["", uid].contains(&&*spec.template_uid)) {
            eprintln!(
                "warning: the controller would skip {template}: its binding's spec.resource.uid is another object's"
            );
        }
    }

    /// A mistyped target or field would otherwise only show as an unexpected rule.
    fn warn_of_unused_customizations(&self) {
        let kinds: HashSet<_> = self.others.iter().map(|(identity, _)| &identity.type_name).collect();
        for customization in &self.customizations {
            let (name, target) = (&customization.metadata.name, customization.target());
            if !kinds.contains(target) {
                eprintln!(
                    "warning: {CUSTOMIZATION_KIND} {name} is unused: no template is of its spec.target, {target}"
                );
            } else if customization.script().is_none() {
                eprintln!(
                    "warning: {CUSTOMIZATION_KIND} {name} has no spec.customizations.statusAggregation.luaScript"
                );
            }
        }
    }
}
