//! Installing CustomResourceDefinitions.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{Binary, Client, condition, eventually, repository};

impl Client {
    /// Applies CRDs and waits until their kinds are served and discoverable.
    pub fn install_crds(&self, crds: &[Value]) -> Result<()> {
        for crd in crds {
            let mut crd = crd.clone();
            crd.as_object_mut().context("a CRD is an object")?.remove("status");
            self.apply(&crd)?;
        }
        crds.iter().try_for_each(|crd| self.wait_until_served(crd))
    }

    fn wait_until_served(&self, crd: &Value) -> Result<()> {
        let text = |pointer: &str| crd.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        let (name, group, plural) = (text("/metadata/name"), text("/spec/group"), text("/spec/names/plural"));
        let versions = crd["spec"]["versions"].as_array().into_iter().flatten();
        let version =
            versions.filter(|version| version["storage"] == true).find_map(|version| version["name"].as_str());
        let root = format!("/apis/{group}/{}", version.context("the CRD has no storage version")?);
        eventually(&format!("the CRD {name}"), || {
            let stored = self.get("CustomResourceDefinition", "", name)?;
            ensure!(condition(&stored, "Established")["status"] == "True", "it is not established");
            let resources = self.request("GET", &root, None)?["resources"].take();
            ensure!(
                resources.as_array().into_iter().flatten().any(|resource| resource["name"] == plural),
                "it is not listed"
            );
            self.request("GET", &format!("{root}/{plural}?limit=1"), None).map(drop)
        })
    }

    /// Installs what `BINARY crds` prints.
    pub fn install_own_crds(&self, binary: &str) -> Result<()> {
        self.install_crds(&Binary::crds(binary)?)
    }

    /// Installs another project's CRDs: our minimal ones in `tests/crds/PROJECT` or, if `FLOTILLA_UPSTREAM_CRDS` is
    /// set, the real ones in its folder `PROJECT`.
    pub fn install_foreign_crds(&self, project: &str) -> Result<()> {
        let upstream = std::env::var_os("FLOTILLA_UPSTREAM_CRDS").filter(|folder| !folder.is_empty());
        let folder = repository().join(upstream.map_or("tests/crds".into(), PathBuf::from)).join(project);
        let crds: Vec<_> = common::manifest::read(&[folder])?.into_iter().map(|document| document.object).collect();
        self.install_crds(&crds)
    }
}
