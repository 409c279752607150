//! Container images from a folder, without a container engine.

use std::io::Write;
use std::path::Path;

use anyhow::Result;
use common::hash::sha256_hex;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

const MEDIA: &str = "application/vnd.oci.image";

/// A tar of a folder that is the same for the same files: sorted, owned by root, and with a fixed time.
pub(super) fn tar_of(root: &Path) -> Result<Vec<u8>> {
    fn append(archive: &mut tar::Builder<Vec<u8>>, root: &Path, folder: &Path) -> Result<()> {
        let mut paths = folder.read_dir()?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
        paths.sort();
        for path in paths {
            archive.append_path_with_name(&path, path.strip_prefix(root)?)?;
            if path.symlink_metadata()?.is_dir() {
                append(archive, root, &path)?;
            }
        }
        Ok(())
    }
    let mut archive = tar::Builder::new(Vec::new());
    archive.mode(tar::HeaderMode::Deterministic);
    archive.follow_symlinks(false);
    // containerd refuses the entries that files with holes would get.
    archive.sparse(false);
    append(&mut archive, root, root)?;
    Ok(archive.into_inner()?)
}

pub(super) fn gzip(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes)?;
    Ok(encoder.finish()?)
}

/// A one-layer image as an OCI archive. It also has Docker's `manifest.json`, so that `docker load` and kind take it.
pub(super) fn archive(layer: &[u8], name: &str, tag: &str, architecture: &str, labels: &Value) -> Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    let mut add = |path: &str, content: &[u8]| {
        let mut header = tar::Header::new_ustar();
        header.set_mode(0o644);
        header.set_size(content.len() as u64);
        archive.append_data(&mut header, path, content)
    };
    let mut blob = |media: &str, content: &[u8]| {
        let sum = sha256_hex(content);
        let path = format!("blobs/sha256/{sum}");
        add(&path, content)?;
        let descriptor =
            json!({"mediaType": format!("{MEDIA}.{media}"), "digest": format!("sha256:{sum}"), "size": content.len()});
        anyhow::Ok((descriptor, path))
    };
    let config = json!({
        "os": "linux", "architecture": architecture,
        "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{}", sha256_hex(layer))]},
        "config": {
            "User": "65532:65532", "Entrypoint": ["/controller"], "Labels": labels,
            "ExposedPorts": {"8080/tcp": {}, "8081/tcp": {}},
        },
    });
    let (layer, layer_path) = blob("layer.v1.tar+gzip", &gzip(layer)?)?;
    let (config, config_path) = blob("config.v1+json", config.to_string().as_bytes())?;
    let manifest = json!({"schemaVersion": 2, "mediaType": format!("{MEDIA}.manifest.v1+json"), "config": config, "layers": [layer]});
    let (mut manifest, _) = blob("manifest.v1+json", manifest.to_string().as_bytes())?;
    let reference = format!("{name}:{tag}");
    manifest["annotations"] = json!({"org.opencontainers.image.ref.name": tag, "io.containerd.image.name": reference});
    for (path, content) in [
        ("oci-layout", json!({"imageLayoutVersion": "1.0.0"})),
        ("index.json", json!({"schemaVersion": 2, "manifests": [manifest]})),
        ("manifest.json", json!([{"Config": config_path, "RepoTags": [reference], "Layers": [layer_path]}])),
    ] {
        add(path, content.to_string().as_bytes())?;
    }
    Ok(archive.into_inner()?)
}

#[cfg(test)]
mod test {
    use super::*;

    #[test]
    fn a_file_with_a_hole_is_stored_as_a_plain_one() {
        let root = tests::Scratch::new("layer").unwrap();
        std::fs::File::create(root.path().join("program")).unwrap().set_len(1 << 20).unwrap();
        let layer = tar_of(root.path()).unwrap();
        assert_eq!(tar::Header::from_byte_slice(&layer[..512]).entry_type(), tar::EntryType::Regular);
    }
}
