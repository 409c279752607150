//! The downward API. The host kubelet reads the tenant's values from carrier annotations on the host pod.

use std::{collections::BTreeMap, fmt::Write};

use common::hash::name_hash;
use k8s_openapi::api::core::v1::{DownwardAPIVolumeFile, ObjectFieldSelector};

use super::{Source, containers};
use crate::plan::{labels, marks, object::Strings, refusal::Refusal};

enum Field<'a> {
    Name,
    Namespace,
    Uid,
    ServiceAccount,
    Labels,
    Annotations,
    Label(&'a str),
    Annotation(&'a str),
    /// The same on both sides.
    Shared,
}

impl<'a> Field<'a> {
    fn parse(path: &'a str) -> Option<Self> {
        let subscript = |map: &str| path.strip_prefix(map)?.strip_prefix("['")?.strip_suffix("']");
        Some(match path {
            "metadata.name" => Self::Name,
            "metadata.namespace" => Self::Namespace,
            "metadata.uid" => Self::Uid,
            "spec.serviceAccountName" => Self::ServiceAccount,
            "metadata.labels" => Self::Labels,
            "metadata.annotations" => Self::Annotations,
            "spec.nodeName" | "spec.host" | "status.hostIP" | "status.hostIPs" | "status.podIP" | "status.podIPs" => {
                Self::Shared
            }
            _ => subscript("metadata.labels")
                .map(Self::Label)
                .or(subscript("metadata.annotations").map(Self::Annotation))?,
        })
    }

    fn carrier(&self) -> Option<String> {
        Some(match self {
            Self::Name => marks::NAME.into(),
            Self::Namespace => marks::NAMESPACE.into(),
            Self::Uid => marks::UID.into(),
            Self::ServiceAccount => "flotilla.dev/service-account".into(),
            Self::Labels => "flotilla.dev/labels".into(),
            Self::Annotations => "flotilla.dev/annotations".into(),
            Self::Label(key) => labels::own_key(key),
            Self::Annotation(key) => format!("a.flotilla.dev/{}", name_hash(&[key])),
            Self::Shared => return None,
        })
    }

    fn value(&self, source: Source<'_>) -> Option<String> {
        let meta = &source.pod.meta;
        match self {
            Self::Namespace => Some(meta.namespace.clone()),
            Self::ServiceAccount => Some(source.service_account().into()),
            Self::Labels => Some(kubelet_format(&meta.labels)),
            Self::Annotations => Some(kubelet_format(&meta.annotations)),
            Self::Label(key) => meta.labels.get(*key).cloned(),
            Self::Annotation(key) => meta.annotations.get(*key).cloned(),
            // The marks carry the first two.
            Self::Name | Self::Uid | Self::Shared => None,
        }
    }
}

pub(super) fn redirect(selector: &mut ObjectFieldSelector) -> Result<(), Refusal> {
    let path = &selector.field_path;
    let field = Field::parse(path)
        .ok_or_else(|| Refusal::unsupported(format!("fieldRef {path:?} is not a downward API field that is synced")))?;
    if let Some(carrier) = field.carrier() {
        selector.field_path = format!("metadata.annotations['{carrier}']");
    }
    Ok(())
}

pub(super) fn redirect_files(files: &mut Option<Vec<DownwardAPIVolumeFile>>) -> Result<(), Refusal> {
    files.iter_mut().flatten().filter_map(|file| file.field_ref.as_mut()).try_for_each(redirect)
}

/// The carriers of the fields that this pod reads.
pub(super) fn carriers(source: Source<'_>) -> Strings {
    let variables = containers::environments(source.spec).flat_map(|(env, _)| env);
    let in_env = variables.filter_map(|variable| variable.value_from.as_ref()?.field_ref.as_ref());
    let files = source.spec.volumes.iter().flatten().flat_map(|volume| {
        let projections = volume.projected.iter().flat_map(|projected| &projected.sources).flatten();
        let projected = projections.filter_map(|projection| projection.downward_api.as_ref()?.items.as_ref());
        volume.downward_api.iter().flat_map(|downward| &downward.items).chain(projected).flatten()
    });
    let selectors = in_env.chain(files.filter_map(|file| file.field_ref.as_ref()));
    let fields = selectors.filter_map(|selector| Field::parse(&selector.field_path));
    // Thousands of files may read one large field, whose value is made only once.
    let fields: BTreeMap<_, _> = fields.filter_map(|field| Some((field.carrier()?, field))).collect();
    fields.into_iter().filter_map(|(carrier, field)| Some((carrier, field.value(source)?))).collect()
}

/// Sorted lines of `key="value"`, quoted as Go's `%q` does, without a final newline.
fn kubelet_format(pairs: &Strings) -> String {
    pairs.iter().map(|(key, value)| format!("{key}=\"{}\"", go_escape(value))).collect::<Vec<_>>().join("\n")
}

fn go_escape(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        // Writing to a String cannot fail.
        let _ = match c {
            '"' | '\\' => write!(out, "\\{c}"),
            '\x07'..='\r' => write!(out, "\\{}", char::from(b"abtnvfr"[c as usize - 7])),
            ' '..='~' => out.write_char(c),
            '\0'..='\x7f' => write!(out, "\\x{:02x}", c as u32),
            _ if is_printable(c) => out.write_char(c),
            '\0'..='\u{ffff}' => write!(out, "\\u{:04x}", c as u32),
            _ => write!(out, "\\U{:08x}", c as u32),
        };
    }
    out
}

/// Rust and Go agree on what is printable, once the character does not come first, where Rust escapes combining marks.
fn is_printable(c: char) -> bool {
    String::from_iter(['x', c]).escape_debug().count() == 2
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn maps_are_written_as_a_kubelet_writes_them() {
        let pairs =
            marks::strings([("b", "say \"hi\"\\\n\t\x07\x1b\x7f"), ("a", "é e\u{301} 日本 \u{a0}\u{200b}\u{e0001}'")]);
        let expected = "a=\"é e\u{301} 日本 \\u00a0\\u200b\\U000e0001'\"\nb=\"say \\\"hi\\\"\\\\\\n\\t\\a\\x1b\\x7f\"";
        assert_eq!(kubelet_format(&pairs), expected);
    }
}
