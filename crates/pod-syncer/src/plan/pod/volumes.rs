//! Volumes. Each type is translated, copied or refused, so none can name an object of the host's.

use k8s_openapi::api::core::v1::{
    KeyToPath, PersistentVolumeClaimVolumeSource, PodSpec, SecretProjection, ServiceAccountTokenProjection, Volume,
    VolumeProjection,
};

use super::{Source, downward, tokens};
use crate::plan::{
    metadata::fields,
    object::{Object, to_json},
    refusal::Refusal,
};

/// The claims that the tenant must have made for this pod before it can start.
pub(crate) fn ephemeral_claims<'a>(pod: &'a Object, spec: &'a PodSpec) -> impl Iterator<Item = String> + use<'a> {
    let ephemeral = spec.volumes.iter().flatten().filter(|volume| volume.ephemeral.is_some());
    ephemeral.map(|volume| claim_name(pod, &volume.name))
}

pub(super) fn claim_name(pod: &Object, volume: &str) -> String {
    format!("{}-{volume}", pod.meta.name)
}

pub(super) fn translate(source: Source<'_>) -> Result<Vec<Volume>, Refusal> {
    source.spec.volumes.iter().flatten().map(|volume| translate_one(source, volume)).collect()
}

fn translate_one(source: Source<'_>, volume: &Volume) -> Result<Volume, Refusal> {
    let Volume {
        name,
        // Translated.
        mut config_map,
        mut csi,
        mut downward_api,
        ephemeral,
        mut persistent_volume_claim,
        mut projected,
        mut secret,
        // Copied; `security` decides on `host_path`.
        empty_dir,
        host_path,
        image,
        // Refused: they reach storage or the node past the host's claims.
        aws_elastic_block_store: _,
        azure_disk: _,
        azure_file: _,
        cephfs: _,
        cinder: _,
        fc: _,
        flex_volume: _,
        flocker: _,
        gce_persistent_disk: _,
        git_repo: _,
        glusterfs: _,
        iscsi: _,
        nfs: _,
        photon_persistent_disk: _,
        portworx_volume: _,
        quobyte: _,
        rbd: _,
        scale_io: _,
        storageos: _,
        vsphere_volume: _,
    } = volume.clone();

    if ephemeral.is_some() {
        let claim_name = claim_name(source.pod, &name);
        persistent_volume_claim = Some(PersistentVolumeClaimVolumeSource { claim_name, read_only: None });
    }
    persistent_volume_claim.iter_mut().for_each(|claim| source.redirect(&mut claim.claim_name));
    config_map.iter_mut().for_each(|config_map| source.redirect(&mut config_map.name));
    secret.iter_mut().for_each(|secret| source.redirect(secret.secret_name.get_or_insert_default()));
    downward_api.iter_mut().try_for_each(|downward| downward::redirect_files(&mut downward.items))?;
    if let Some(csi) = &mut csi {
        if !source.settings.spec.policy.inline_csi_drivers.contains(&csi.driver) {
            return Err(Refusal::denied(format!(
                "volume {name:?}: the driver {:?} is not in the tenant's policy.inlineCSIDrivers; use a claim",
                csi.driver
            )));
        }
        csi.node_publish_secret_ref.iter_mut().for_each(|secret| source.redirect(&mut secret.name));
    }
    for (index, projection) in projected.iter_mut().flat_map(|projected| &mut projected.sources).flatten().enumerate() {
        translate_projection(source, &name, index, projection)?;
    }

    let bare = Volume { name, ..Volume::default() };
    let host = Volume {
        config_map,
        csi,
        downward_api,
        persistent_volume_claim,
        projected,
        secret,
        empty_dir,
        host_path,
        image,
        ..bare.clone()
    };
    // The host would turn a volume without a source into an empty directory.
    if host == bare {
        let kind = fields(to_json(volume)).into_iter().map(|(field, _)| field).find(|field| field != "name");
        return Err(Refusal::unsupported(format!(
            "volume {:?}: the type {} is not supported; use a claim",
            volume.name,
            kind.as_deref().unwrap_or("that it has")
        )));
    }
    Ok(host)
}

fn translate_projection(
    source: Source<'_>,
    volume: &str,
    index: usize,
    projection: &mut VolumeProjection,
) -> Result<(), Refusal> {
    let VolumeProjection {
        config_map,
        secret,
        downward_api,
        service_account_token,
        cluster_trust_bundle,
        pod_certificate,
    } = projection;
    for (field, present) in
        [("clusterTrustBundle", cluster_trust_bundle.is_some()), ("podCertificate", pod_certificate.is_some())]
    {
        if present {
            return Err(Refusal::unsupported(format!(
                "volume {volume:?}: {field} is not supported; use a Secret or ConfigMap"
            )));
        }
    }
    config_map.iter_mut().for_each(|config_map| source.redirect(&mut config_map.name));
    secret.iter_mut().for_each(|secret| source.redirect(&mut secret.name));
    downward_api.iter_mut().try_for_each(|downward| downward::redirect_files(&mut downward.items))?;
    if let Some(ServiceAccountTokenProjection { path, user, audience: _, expiration_seconds: _ }) =
        service_account_token.take()
    {
        *secret = Some(SecretProjection {
            name: source.attachment_name(&tokens::token_purpose(&source.pod.meta.uid)),
            items: Some(vec![KeyToPath { key: tokens::key(volume, index), path, user, mode: None }]),
            optional: None,
        });
    }
    Ok(())
}
