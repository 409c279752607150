//! Getting etcd and the Kubernetes programs, against a local stand-in for the release servers.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::Result;
use axum::Router;
use common::hash::sha256_hex;
use http::{StatusCode, Uri};
use tests::Scratch;
use tests::programs::{KUBERNETES, Sources, architecture};

use crate::support::{block_on, in_runtime};

const NAMES: [&str; 4] = ["etcd", "kube-apiserver", "kube-controller-manager", "kubectl"];

/// Files laid out as the two projects publish them. Each program's content is its name.
fn releases() -> Result<HashMap<String, Vec<u8>>> {
    let (mut files, architecture) = (HashMap::new(), architecture()?);
    for name in &NAMES[1..] {
        let path = format!("/dl.k8s.io/release/v1.34.3/bin/linux/{architecture}/{name}");
        files.insert(format!("{path}.sha256"), sha256_hex(name.as_bytes()).into_bytes());
        files.insert(path, name.as_bytes().to_vec());
    }
    let stem = format!("etcd-v3.6.5-linux-{architecture}");
    let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()));
    for name in ["etcdctl", "etcd"] {
        let mut header = tar::Header::new_gnu();
        header.set_size(name.len() as u64);
        archive.append_data(&mut header, format!("{stem}/{name}"), name.as_bytes())?;
    }
    let archive = archive.into_inner()?.finish()?;
    let sums = format!("{}  etcd-v3.6.5-darwin-arm64.zip\n{}  {stem}.tar.gz\n", "0".repeat(64), sha256_hex(&archive));
    files.insert("/github.com/etcd-io/etcd/releases/download/v3.6.5/SHA256SUMS".to_owned(), sums.into_bytes());
    files.insert(format!("/github.com/etcd-io/etcd/releases/download/v3.6.5/{stem}.tar.gz"), archive);
    Ok(files)
}

/// Sources with an empty cache and PATH, and a server for `files`.
fn sources(scratch: &Scratch, files: HashMap<String, Vec<u8>>) -> Result<Sources> {
    let listener = block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
    let url = format!("http://{}", listener.local_addr()?);
    let serve = move |uri: Uri| std::future::ready(files.get(uri.path()).cloned().ok_or(StatusCode::NOT_FOUND));
    in_runtime(|| tokio::spawn(axum::serve(listener, Router::new().fallback(serve)).into_future()));
    Ok(Sources {
        assets: None,
        search_path: Vec::new(),
        cache: scratch.path().join("cache"),
        download_prefix: format!("{url}/"),
    })
}

fn folder_with(scratch: &Scratch, folder: &str, names: &[&str], content: &str) -> Result<PathBuf> {
    std::fs::create_dir_all(scratch.path().join(folder))?;
    for name in names {
        scratch.write_program(&format!("{folder}/{name}"), content)?;
    }
    Ok(scratch.path().join(folder))
}

fn contents(sources: &Sources) -> Result<Vec<String>> {
    let found = sources.provide(&KUBERNETES)?;
    NAMES.iter().map(|name| Ok(std::fs::read_to_string(&found[name])?)).collect()
}

#[test]
fn downloads_are_unpacked_and_then_served_from_the_cache() -> Result<()> {
    let scratch = Scratch::new("programs")?;
    assert_eq!(contents(&sources(&scratch, releases()?)?)?, NAMES);
    assert_eq!(contents(&sources(&scratch, HashMap::new())?)?, NAMES);
    Ok(())
}

#[test]
fn a_download_that_does_not_match_its_checksum_is_not_kept() -> Result<()> {
    for damaged in ["/kube-apiserver", ".tar.gz"] {
        let (scratch, mut files) = (Scratch::new("programs")?, releases()?);
        files.iter_mut().filter(|(path, _)| path.ends_with(damaged)).for_each(|(_, bytes)| bytes.push(0));
        let error = format!("{:#}", sources(&scratch, files)?.provide(&KUBERNETES).unwrap_err());
        assert!(error.contains("has the checksum") && error.contains("KUBEBUILDER_ASSETS"), "{error}");
        assert_eq!(contents(&sources(&scratch, releases()?)?)?, NAMES);
    }
    Ok(())
}

#[test]
fn assets_come_before_path_and_path_before_the_cache() -> Result<()> {
    let scratch = Scratch::new("programs")?;
    let mut sources = sources(&scratch, releases()?)?;
    sources.provide(&KUBERNETES)?;
    sources.assets = Some(folder_with(&scratch, "assets", &NAMES[..1], "assets")?);
    sources.search_path = vec![folder_with(&scratch, "path", &NAMES[..2], "path")?];
    assert_eq!(contents(&sources)?, ["assets", "path", "kube-controller-manager", "kubectl"]);
    Ok(())
}

#[test]
fn conda_comes_before_downloads_and_a_failing_installer_is_passed_over() -> Result<()> {
    let scratch = Scratch::new("programs")?;
    let mut sources = sources(&scratch, releases()?)?;
    let installs = format!(
        "#!/bin/sh\nwhile [ \"$1\" != --prefix ]; do shift; done\nmkdir -p \"$2/bin\"\n\
         for name in {}; do printf conda > \"$2/bin/$name\"; chmod +x \"$2/bin/$name\"; done\n",
        NAMES.join(" ")
    );
    folder_with(&scratch, "path", &["micromamba"], "#!/bin/sh\nexit 1\n")?;
    sources.search_path = vec![folder_with(&scratch, "path", &["conda"], &installs)?];
    assert_eq!(contents(&sources)?, ["conda"; 4]);
    Ok(())
}
