//! `zservice render`: prints the children of the ZServices in files, through the controller's own rendering.

mod catalog;
mod lint;
mod output;
mod schema;

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use common::manifest;
use serde_json::Value;

use self::catalog::{Catalog, Entry};
use self::output::{Format, Messages, Output};
use crate::api::{InputKind, WorkloadKind, ZServiceSpec};
use crate::plan::children::Parent;
use crate::plan::inputs::{Input, resolve};
use crate::plan::render::render;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A YAML or JSON file, a folder of them, or - for the standard input; may be repeated
    #[arg(short, long, value_name = "FILE|DIR|-", required = true)]
    filename: Vec<PathBuf>,
    /// Render only this namespace, and put objects without one into it [default: all, and "default"]
    #[arg(short, long, value_parser = common::flags::namespace)]
    namespace: Option<String>,
    /// Render only the ZService of this name
    #[arg(long)]
    name: Option<String>,
    /// Print YAML documents, or one JSON List
    #[arg(short, long, value_enum, default_value_t = Format::Yaml)]
    output: Format,
}

/// What is wrong with the input. Each line names a file, an object and a field.
#[derive(Default)]
struct Findings<Lines = Messages> {
    errors: Lines,
    warnings: Lines,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let mut findings = Findings::<Messages>::default();
    let documents = manifest::read(&args.filename)?;
    // Input without any object is an error of its own.
    if !documents.is_empty() {
        manifest::without_objects(&args.filename, &documents).for_each(|warning| findings.warnings.add(warning));
    }
    let catalog = Catalog::read(documents, args.namespace.as_deref(), &mut findings);
    let (mut output, mut has_service) = (Output::new(args.output), false);
    // An invalid shared object would also be reported as a missing one.
    if findings.errors.is_empty() {
        let services =
            catalog.services().filter(|service| args.name.as_ref().is_none_or(|name| *name == service.key.name));
        for service in services {
            has_service = true;
            match children_of(service, &catalog, &mut findings.warnings) {
                Ok(objects) => objects.iter().try_for_each(|object| output.add(object))?,
                Err(error) => findings.errors.add(format_args!("{service}: {error}")),
            }
        }
    }
    for warning in findings.warnings.into_lines() {
        eprintln!("zservice: warning: {warning}");
    }
    ensure!(findings.errors.is_empty(), "{}", findings.errors.into_lines().join("\nzservice: "));
    if !has_service {
        let name = args.name.map(|name| format!(" named {name}")).unwrap_or_default();
        let namespace = args.namespace.map(|namespace| format!(" in namespace {namespace}")).unwrap_or_default();
        bail!("the input has no ZService{name}{namespace}");
    }
    Ok(std::io::stdout().write_all(output.finish().as_bytes())?)
}

fn children_of(service: &Entry, catalog: &Catalog, warnings: &mut Messages) -> Result<Vec<Value>, String> {
    let (namespace, name) = (&service.key.namespace, &service.key.name);
    let spec: ZServiceSpec =
        common::json::decode_value(&service.object["spec"]).map_err(|error| format!("spec: {error}"))?;
    // Accounts are often made elsewhere, and all that one adds is pull secrets.
    let find = |kind, name: &str| {
        catalog
            .input(kind, namespace, name)
            .or_else(|| (kind == InputKind::ServiceAccount).then(|| Input::absent_account(name)))
    };
    let inputs = resolve(&spec.definition, &find, |input| input).map_err(|verdict| verdict.message)?;
    for account in inputs.iter().map(|input| &input.version).filter(|version| version.kind == InputKind::ServiceAccount)
    {
        let is_named = spec.definition.user.is_some() || account.name != "default";
        if is_named && catalog.input(account.kind, namespace, &account.name).is_none() {
            warnings.add(format_args!("{service}: {account} is not in the input, so its pull secrets are left out"));
        }
    }
    let render = render(name, &spec.definition, &inputs).map_err(|verdict| verdict.message)?;
    lint::containers_without_image(&render.template)
        .for_each(|problem| warnings.add(format_args!("{service}: {problem}")));

    let parent = Parent { namespace, name, uid: None };
    let workload =
        (render.kind != WorkloadKind::Pod || spec.replicas > 0).then(|| parent.workload(&render, spec.replicas));
    Ok(workload.into_iter().chain(parent.service(&render, render.kind)).collect())
}
