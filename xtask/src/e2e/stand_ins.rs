//! Images in place of the Kubernetes project's, which the cluster may be unable to pull.
//!
//! Each has what the chart may count on in the real one and no more: the program in `/usr/local/bin`, no shell, no user.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::Result;
use tests::programs::KUBERNETES;

use super::site::Site;
use crate::dist;

/// `cap_net_bind_service=+ep`, as the kernel stores it: revision 2 with the effective flag, and bit 10 permitted.
const MAY_BIND: [u32; 5] = [0x0200_0001, 1 << 10, 0, 0, 0];

/// conda-forge's programs link no library, but are position-independent, and so name a loader in their first page.
fn loader_of(program: &Path) -> Result<Option<String>> {
    let mut page = [0; 4096];
    File::open(program)?.read_exact(&mut page)?;
    let page = String::from_utf8_lossy(&page);
    let path = page.find("/lib").and_then(|start| page[start..].split('\0').next());
    Ok(path.filter(|path| path.contains("/ld-")).map(str::to_owned))
}

pub(super) fn push(site: &Site) -> Result<()> {
    for program in ["etcd", "kube-apiserver", "kube-controller-manager", "kubectl"] {
        let path = site.scratch.path().join("stand-in.tar");
        let mut layer = tar::Builder::new(File::create(&path)?);
        layer.mode(tar::HeaderMode::Deterministic);
        layer.sparse(false);
        let source = KUBERNETES.path(program)?;
        if let Some(loader) = loader_of(&source)? {
            layer.append_path_with_name(&loader, loader.trim_start_matches('/'))?;
        }
        if program == "kube-apiserver" {
            let capability = MAY_BIND.map(u32::to_le_bytes);
            layer.append_pax_extensions([("SCHILY.xattr.security.capability", capability.as_flattened())])?;
        }
        layer.append_path_with_name(source, format!("usr/local/bin/{program}"))?;
        layer.finish()?;
        // Left uncompressed, which saves a slow node more than it costs the network.
        let options = ["--dest-tls-verify=false", "--preserve-digests"];
        dist::push(&format!("tarball:{}", path.display()), &site.reference(program), &options)?;
    }
    Ok(())
}
