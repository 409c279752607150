//! The kubelet API's requests: what one asks for, and which of its parts may be passed on to the host.

use common::{
    Key,
    selector::{is_dns_label, is_dns_subdomain},
};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};

const STREAM_PROTOCOL: HeaderName = HeaderName::from_static("x-stream-protocol-version");
/// API servers take a bearer token from a WebSocket subprotocol with this start.
const TOKEN_PROTOCOL: &str = "base64url.bearer.authorization.k8s.io.";
const LOG_OPTIONS: [&str; 8] =
    ["follow", "previous", "timestamps", "sinceSeconds", "sinceTime", "tailLines", "limitBytes", "stream"];

/// An answer other than the host's stream.
#[derive(Debug, PartialEq)]
pub(crate) struct Denial {
    pub code: StatusCode,
    pub message: String,
}

impl Denial {
    pub(crate) fn new(code: StatusCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Route {
    Logs,
    Exec,
    Attach,
    PortForward,
}

impl Route {
    /// Of the host pod.
    pub(crate) fn subresource(self) -> &'static str {
        match self {
            Self::Logs => "log",
            Self::Exec => "exec",
            Self::Attach => "attach",
            Self::PortForward => "portforward",
        }
    }

    /// What the caller must be allowed on `nodes/proxy`. A WebSocket's GET does not make it a read.
    pub(crate) fn verb(self) -> &'static str {
        if self == Self::Logs { "get" } else { "create" }
    }

    /// An option's name and value on the host, if it is one of this route's.
    fn option(self, name: &str, value: &str) -> Option<(&'static str, String)> {
        let switch = |name| matches!(value, "1" | "true").then(|| (name, "true".to_owned()));
        match (self, name) {
            (Self::Logs, _) => LOG_OPTIONS.into_iter().find(|option| *option == name).map(|name| (name, value.into())),
            (Self::PortForward, "port") => Some(("ports", value.into())),
            (Self::PortForward, _) => None,
            (Self::Exec, "command") => Some(("command", value.into())),
            (_, "input") => switch("stdin"),
            (_, "output") => switch("stdout"),
            (_, "error") => switch("stderr"),
            (_, "tty") => switch("tty"),
            _ => None,
        }
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct Call {
    pub route: Route,
    /// In the tenant.
    pub pod: Key,
    pub uid: Option<String>,
    pub container: Option<String>,
    /// For the host, like `headers`.
    pub query: Vec<(&'static str, String)>,
    pub headers: HeaderMap,
}

impl Call {
    pub(crate) fn parse(method: &Method, uri: &http::Uri, headers: &HeaderMap) -> Result<Self, Denial> {
        let unknown =
            || Denial::new(StatusCode::NOT_FOUND, "only containerLogs, exec, attach and portForward are served");
        let (route, namespace, pod, uid, container) = match uri.path().split('/').collect::<Vec<_>>()[..] {
            ["", "containerLogs", namespace, pod, container] => (Route::Logs, namespace, pod, None, Some(container)),
            ["", "exec", namespace, pod, container] => (Route::Exec, namespace, pod, None, Some(container)),
            ["", "exec", namespace, pod, uid, container] => (Route::Exec, namespace, pod, Some(uid), Some(container)),
            ["", "attach", namespace, pod, container] => (Route::Attach, namespace, pod, None, Some(container)),
            ["", "attach", namespace, pod, uid, container] => {
                (Route::Attach, namespace, pod, Some(uid), Some(container))
            }
            ["", "portForward", namespace, pod] => (Route::PortForward, namespace, pod, None, None),
            ["", "portForward", namespace, pod, uid] => (Route::PortForward, namespace, pod, Some(uid), None),
            _ => return Err(unknown()),
        };
        if !(is_dns_label(namespace) && is_dns_subdomain(pod) && container.is_none_or(is_dns_label)) {
            return Err(unknown());
        }
        if method != Method::GET && (method != Method::POST || route == Route::Logs) {
            return Err(Denial::new(StatusCode::METHOD_NOT_ALLOWED, "this method is not served here"));
        }
        let given = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
        let options = given.filter_map(|(name, value)| route.option(&name, &value));
        Ok(Self {
            route,
            pod: Key::new(namespace, pod),
            uid: uid.map(str::to_owned),
            query: container.map(|name| ("container", name.to_owned())).into_iter().chain(options).collect(),
            container: container.map(str::to_owned),
            headers: if route == Route::Logs { HeaderMap::new() } else { upgrade_headers(headers)? },
        })
    }
}

/// What the two ends of a stream need to agree on its protocol, in either direction, and nothing else.
pub(crate) fn upgrade_headers(given: &HeaderMap) -> Result<HeaderMap, Denial> {
    let is_known = |name: &&HeaderValue| {
        ["SPDY/3.1", "websocket"].iter().any(|known| name.as_bytes().eq_ignore_ascii_case(known.as_bytes()))
    };
    let protocol = given.get(header::UPGRADE).filter(is_known);
    let protocol = protocol.ok_or_else(|| Denial::new(StatusCode::BAD_REQUEST, "upgrade to SPDY/3.1 or websocket"))?;
    let mut headers = HeaderMap::new();
    headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(header::UPGRADE, protocol.clone());
    for name in [
        STREAM_PROTOCOL,
        header::SEC_WEBSOCKET_KEY,
        header::SEC_WEBSOCKET_VERSION,
        header::SEC_WEBSOCKET_ACCEPT,
        header::SEC_WEBSOCKET_EXTENSIONS,
    ] {
        for value in given.get_all(&name) {
            headers.append(&name, value.clone());
        }
    }
    let lists = given.get_all(header::SEC_WEBSOCKET_PROTOCOL).into_iter().filter_map(|list| list.to_str().ok());
    let offered = lists.flat_map(|list| list.split(',')).map(str::trim);
    let kept: Vec<&str> = offered.filter(|protocol| !protocol.starts_with(TOKEN_PROTOCOL)).collect();
    if let Some(list) = HeaderValue::from_str(&kept.join(", ")).ok().filter(|list| !list.is_empty()) {
        headers.insert(header::SEC_WEBSOCKET_PROTOCOL, list);
    }
    Ok(headers)
}

/// What the caller is told of the host's refusal. Only a complaint about the request or the container is repeated;
/// the others name the host's accounts and nodes.
pub(crate) fn host_denial(code: StatusCode, message: String) -> Denial {
    match code.as_u16() {
        400 | 404 | 422 => Denial::new(code, message),
        401 | 403 => {
            Denial::new(StatusCode::BAD_GATEWAY, "the host does not allow this; pod-syncer's log has the cause")
        }
        _ => {
            Denial::new(StatusCode::BAD_GATEWAY, "the host cannot reach the container; pod-syncer's log has the cause")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(pairs: &[(&'static str, &'static str)]) -> HeaderMap {
        pairs.iter().map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value))).collect()
    }

    fn call(method: &str, target: &str) -> Result<Call, Denial> {
        Call::parse(&method.parse().unwrap(), &target.parse().unwrap(), &headers(&[("upgrade", "SPDY/3.1")]))
    }

    fn query(target: &str) -> String {
        call("GET", target).unwrap().query.iter().map(|(name, value)| format!("{name}=<{value}>")).collect()
    }

    #[test]
    fn only_a_routes_own_options_are_passed_on_under_the_hosts_names() {
        assert_eq!(
            query("/exec/a/b/c?command=x%26container%3Dd&command=&input=1&output=1&error=0&tty=1&container=d&stderr=1"),
            "container=<c>command=<x&container=d>command=<>stdin=<true>stdout=<true>tty=<true>"
        );
        assert_eq!(query("/attach/a/b/uid/c?command=x&error=1"), "container=<c>stderr=<true>");
        assert_eq!(query("/portForward/a/b?port=80,81&input=1"), "ports=<80,81>");
        assert_eq!(
            query("/containerLogs/a/b/c?tailLines=3&insecureSkipTLSVerifyBackend=true&container=d"),
            "container=<c>tailLines=<3>"
        );
    }

    #[test]
    fn other_paths_and_methods_are_not_served() {
        for path in [
            "/",
            "/pods",
            "/run/a/b/c",
            "/exec/a/b",
            "/exec/a/../c",
            "/exec/a/b/c/",
            "/exec//b/c",
            "/containerLogs/a/b%2Fexec/c",
            "/containerLogs/a/b/c%3Ffollow",
            "/containerLogs/a/b/uid/c",
        ] {
            assert_eq!(call("GET", path).unwrap_err().code, 404, "{path}");
        }
        assert_eq!(call("POST", "/containerLogs/a/b/c").unwrap_err().code, 405);
        assert_eq!(call("DELETE", "/exec/a/b/c").unwrap_err().code, 405);
    }

    #[test]
    fn no_credential_and_no_other_protocol_is_passed_on() {
        let given = headers(&[
            ("upgrade", "WebSocket"),
            ("authorization", "Bearer secret"),
            ("impersonate-user", "admin"),
            ("sec-websocket-protocol", "base64url.bearer.authorization.k8s.io.c2VjcmV0, v4.channel.k8s.io"),
        ]);
        let expected =
            [("connection", "Upgrade"), ("upgrade", "WebSocket"), ("sec-websocket-protocol", "v4.channel.k8s.io")];
        assert_eq!(upgrade_headers(&given), Ok(headers(&expected)));
        assert_eq!(upgrade_headers(&headers(&[("upgrade", "h2c")])).unwrap_err().code, 400);
    }

    #[test]
    fn the_hosts_accounts_and_nodes_stay_out_of_answers() {
        for (code, repeated) in [(400, true), (403, false), (500, false), (200, false)] {
            let denial = host_denial(StatusCode::from_u16(code).unwrap(), "planted".into());
            assert_eq!((denial.message == "planted", denial.code == 502), (repeated, !repeated), "{code}");
        }
    }
}
