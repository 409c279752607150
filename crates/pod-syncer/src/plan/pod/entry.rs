//! Which of a host pod's containers the tenant may read from or enter.
//!
//! A tenant can report any spec for its pod, so this goes by what the host pod records too.

use http::StatusCode;
use k8s_openapi::api::core::v1::{EphemeralContainer, PodSpec};

use super::{Sent, Source, containers, security};
use crate::{
    api::SecurityLevel,
    plan::{
        kubelet::{Call, Denial, Route},
        marks,
        object::Object,
    },
};

pub(crate) fn no_such_pod(call: &Call) -> Denial {
    Denial::new(StatusCode::NOT_FOUND, format!("the pod {} does not run on the host", call.pod))
}

pub(crate) fn check(call: &Call, source: Source<'_>, host: &Object, allowed: SecurityLevel) -> Result<(), Denial> {
    let uid = source.pod.meta.uid.as_str();
    if marks::recorded_uid(host) != Some(uid) || call.uid.as_ref().is_some_and(|asked| asked != uid) {
        return Err(no_such_pod(call));
    }
    let sent = Sent::read(source, host);
    if let Some(name) = &call.container {
        let lasting = sent.images.contains_key(name) && containers::lasting(source.spec).any(|c| c.name == *name);
        if !lasting && !is_own_ephemeral(name, source, &host.spec_or_default(), &sent, allowed) {
            return Err(Denial::new(StatusCode::NOT_FOUND, format!("the pod {} has no container {name}", call.pod)));
        }
    }
    // New code must not get into a pod that the tenant could no longer create.
    if call.route != Route::Logs && sent.level > allowed {
        let message = format!("the pod does not meet the Pod Security level {allowed}, so only its logs are served");
        return Err(Denial::new(StatusCode::FORBIDDEN, message));
    }
    Ok(())
}

/// A host administrator's debug container may have the same name. It passes only if the tenant could have added it.
fn is_own_ephemeral(name: &str, source: Source<'_>, host: &PodSpec, sent: &Sent, allowed: SecurityLevel) -> bool {
    let named = |spec: &PodSpec| -> Option<EphemeralContainer> {
        spec.ephemeral_containers.iter().flatten().find(|container| container.name == name).cloned()
    };
    let (Some(_), Some(container)) = (named(source.spec), named(host)) else { return false };
    let has_volume = |name: &String| source.spec.volumes.iter().flatten().any(|volume| volume.name == *name);
    let mut target = container.target_container_name.iter().filter(|target| !target.is_empty());
    let stays_inside = target.all(|target| sent.images.contains_key(target))
        && Sent::new(source, sent.level).volumes == sent.volumes
        && container.volume_mounts.iter().flatten().all(|mount| has_volume(&mount.name));
    let alone = PodSpec {
        ephemeral_containers: Some(vec![container]),
        security_context: host.security_context.clone(),
        os: host.os.clone(),
        ..PodSpec::default()
    };
    stays_inside && security::level(&alone) <= allowed
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::plan::{
        metadata::Applied,
        testing::{copy_of, object, parse, settings},
    };

    /// The pod was created with the container `app`; the tenant now says `claimed`.
    fn code(path: &str, claimed: Value, on_host: Value, needed: SecurityLevel) -> u16 {
        let (settings, pod) = (settings(json!({})), object(json!({})));
        let created = parse(json!({"containers": [{"name": "app"}]}));
        let sent = Sent::new(Source { settings: &settings, pod: &pod, spec: &created }, needed);
        let mut host = copy_of("Pod", &pod);
        host.meta.annotations.insert(marks::APPLIED.into(), Applied { pod: Some(sent), ..Applied::default() }.text());
        host.spec = serde_json::value::to_raw_value(&on_host).ok();
        let headers = [(http::header::UPGRADE, "websocket".parse().unwrap())].into_iter().collect();
        let call = Call::parse(&http::Method::GET, &path.parse().unwrap(), &headers).unwrap();
        let source = Source { settings: &settings, pod: &pod, spec: &parse(claimed) };
        check(&call, source, &host, SecurityLevel::Baseline).map_or_else(|denial| denial.code.as_u16(), |()| 200)
    }

    #[test]
    fn a_container_that_the_host_added_stays_closed_whatever_the_tenant_claims() {
        let both = json!({"containers": [{"name": "app"}, {"name": "mesh"}]});
        let code = |path| code(path, both.clone(), both.clone(), SecurityLevel::Baseline);
        assert_eq!(code("/exec/shop/web/uid-1/app"), 200);
        assert_eq!(code("/exec/shop/web/uid-0/app"), 404);
        assert_eq!(code("/exec/shop/web/mesh"), 404);
        assert_eq!(code("/containerLogs/shop/web/mesh"), 404);
    }

    #[test]
    fn a_debug_container_opens_only_if_the_tenant_could_have_added_it() {
        let with = |container: Value| json!({"containers": [{"name": "app"}], "ephemeralContainers": [container]});
        for (on_host, expected) in [
            (json!({"name": "debug", "targetContainerName": "app"}), 200),
            (json!({"name": "other"}), 404),
            (json!({"name": "debug", "targetContainerName": "mesh"}), 404),
            (json!({"name": "debug", "securityContext": {"privileged": true}}), 404),
            (json!({"name": "debug", "volumeMounts": [{"name": "mesh-keys", "mountPath": "/k"}]}), 404),
        ] {
            let claimed = with(json!({"name": "debug"}));
            assert_eq!(
                code("/attach/shop/web/debug", claimed, with(on_host.clone()), SecurityLevel::Baseline),
                expected,
                "{on_host}"
            );
        }
    }

    #[test]
    fn a_pod_above_the_level_gives_only_its_logs() {
        let spec = json!({"containers": [{"name": "app"}]});
        let code = |path| code(path, spec.clone(), spec.clone(), SecurityLevel::Privileged);
        assert_eq!(
            ["/containerLogs/shop/web/app", "/exec/shop/web/app", "/portForward/shop/web"].map(code),
            [200, 403, 403]
        );
    }
}
