//! The bytes of a watch stream, read as events.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::object::Head;
use crate::ApiError;
use crate::client::Status;
use crate::json::{DecodeError, MAX_OBJECT_BYTES, decode};

/// Cuts a stream into lines. Only a line that spans frames is copied.
#[derive(Default)]
pub(super) struct Lines {
    begun: Vec<u8>,
}

impl Lines {
    /// Takes the next line off `unread`, or keeps what there is of it for the next frame.
    pub(super) fn next<'a>(&mut self, unread: &mut &'a [u8]) -> Result<Option<Cow<'a, [u8]>>, ApiError> {
        let end = memchr::memchr(b'\n', unread);
        let piece;
        (piece, *unread) = unread.split_at(end.map_or(unread.len(), |end| end + 1));
        if self.begun.len() + piece.len() > MAX_OBJECT_BYTES {
            return Err(ApiError::TooLarge(format!("{} MiB in one event", MAX_OBJECT_BYTES >> 20)));
        }
        if end.is_some() && self.begun.is_empty() {
            return Ok(Some(piece.into()));
        }
        self.begun.extend_from_slice(piece);
        Ok(end.map(|_| std::mem::take(&mut self.begun).into()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Happening {
    Stored,
    Deleted,
    Bookmark,
}

impl Happening {
    fn named(kind: &[u8]) -> Option<Self> {
        match kind {
            b"ADDED" | b"MODIFIED" => Some(Self::Stored),
            b"DELETED" => Some(Self::Deleted),
            b"BOOKMARK" => Some(Self::Bookmark),
            _ => None,
        }
    }
}

pub(super) struct Event<'a> {
    pub(super) happening: Happening,
    pub(super) head: Head,
    /// The object's JSON.
    pub(super) bytes: &'a [u8],
}

fn not_an_event() -> ApiError {
    DecodeError::of_whole("is not a watch event").into()
}

impl<'a> Event<'a> {
    pub(super) fn parse(line: &'a [u8]) -> Result<Self, ApiError> {
        #[derive(Deserialize)]
        struct Wire<'a> {
            r#type: &'a str,
            object: &'a RawValue,
        }
        if let Some(event) = split_usual(line).and_then(|(kind, bytes)| Self::new(kind, bytes).ok()) {
            return Ok(event);
        }
        let wire: Wire<'_> = serde_json::from_slice(line).map_err(|_| not_an_event())?;
        Self::new(wire.r#type.as_bytes(), wire.object.get().as_bytes())
    }

    /// Like `parse`, where that can be done without looking at what follows the metadata, which may be damaged.
    pub(super) fn skim(line: &'a [u8]) -> Option<Self> {
        let (kind, bytes) = split_usual(line)?;
        Some(Self { happening: Happening::named(kind)?, head: Head::skim(bytes)?, bytes })
    }

    fn new(kind: &[u8], bytes: &'a [u8]) -> Result<Self, ApiError> {
        if kind == b"ERROR" {
            return Err(Status::from_answer(decode::<Status>(bytes)?.code, bytes).into());
        }
        Ok(Self { happening: Happening::named(kind).ok_or_else(not_an_event)?, head: Head::read(bytes)?, bytes })
    }
}

/// The layout that API servers write shows where the type and the object are, which saves a pass over the line.
fn split_usual(line: &[u8]) -> Option<(&[u8], &[u8])> {
    let rest = line.strip_prefix(br#"{"type":""#)?;
    let (kind, rest) = rest.split_at(memchr::memchr(b'"', rest)?);
    Some((kind, rest.strip_prefix(br#"","object":"#)?.strip_suffix(b"}\n")?))
}

#[cfg(test)]
mod tests {
    use super::*;

    const OBJECT: &str = r#"{"metadata":{"name":"web"},"spec":{}}"#;

    #[test]
    fn every_layout_of_an_event_gives_the_same_object() {
        for line in [
            format!(r#"{{"type":"DELETED","object":{OBJECT}}}"#),
            format!(r#"{{"type":"DELETED","object":{OBJECT},"later":{{}}}}"#),
            format!(r#"{{ "object": {OBJECT}, "type": "DELETED" }}"#),
        ] {
            let line = line + "\n";
            let event = Event::parse(line.as_bytes()).unwrap();
            assert_eq!(
                (event.happening, &*event.head.name, event.bytes),
                (Happening::Deleted, "web", OBJECT.as_bytes())
            );
        }
    }

    #[test]
    fn a_damaged_event_is_refused_even_if_its_metadata_is_whole() {
        for line in [
            r#"{"type":"DELETED","object":{"metadata":{"name":"web"},"spec":{}"#,
            r#"{"type":"DELETED","object":{"metadata":{"name":"web"}}}}"#,
            r#"{"type":"RENAMED","object":{"metadata":{"name":"web"}}}"#,
        ] {
            assert!(Event::parse(format!("{line}\n").as_bytes()).is_err(), "{line}");
        }
    }

    #[test]
    fn skimming_gives_the_whole_metadata_or_nothing() {
        let version = |object: &str| {
            let line = format!("{{\"type\":\"ADDED\",\"object\":{{\"kind\":\"Pod\",{object}}}}}\n");
            Event::skim(line.as_bytes()).map(|event| event.head.resource_version)
        };
        let (name, rest, fields) = (r#""name":"web""#, r#""uid":"1","resourceVersion":"7""#, r#""managedFields":[]"#);
        assert_eq!(version(&format!(r#""metadata":{{{name},{rest},{fields}}},"spec":{{}}"#)).as_deref(), Some("7"));
        assert_eq!(version(&format!(r#""metadata":{{{name},{fields},{rest}}}"#)), None);
        assert_eq!(version(&format!(r#""metadata":{{{name},{rest},"labels":{{"a":"b",{fields}}}}}"#)), None);
    }

    #[test]
    fn lines_are_the_same_wherever_frames_end() {
        let stream = b"one\n\nthree\nunfinished";
        for size in 1..=stream.len() {
            let (mut lines, mut found) = (Lines::default(), Vec::new());
            for mut frame in stream.chunks(size) {
                while let Some(line) = lines.next(&mut frame).unwrap() {
                    found.push(String::from_utf8(line.into()).unwrap());
                }
            }
            assert_eq!(found, ["one\n", "\n", "three\n"], "frames of {size}");
        }
    }
}
