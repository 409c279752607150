//! A subject's requests, from the API server's own log. The driver's are not logged.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::Path;

use anyhow::Result;
use jiff::Timestamp;
use serde::Deserialize;

/// Reads a log as it grows, each line once.
pub(crate) struct Audit {
    log: BufReader<File>,
    line: Vec<u8>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Entry {
    verb: String,
    stage: String,
    #[serde(default)]
    object_ref: Target,
    #[serde(default)]
    response_status: Answer,
    #[serde(rename = "stageTimestamp")]
    pub(crate) answered: Timestamp,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Target {
    resource: String,
    subresource: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Answer {
    code: u16,
}

impl Audit {
    pub(super) fn from_now(path: &Path) -> Result<Self> {
        let mut file = File::open(path)?;
        file.seek(SeekFrom::End(0))?;
        Ok(Self { log: BufReader::new(file), line: Vec::new() })
    }

    /// The requests since the last call, apart from those for Leases. A watch counts when it starts.
    pub(crate) fn news(&mut self) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        while self.log.read_until(b'\n', &mut self.line)? > 0 && self.line.ends_with(b"\n") {
            let entry: Entry = serde_json::from_slice(&self.line)?;
            self.line.clear();
            if entry.object_ref.resource != "leases" && (entry.verb != "watch" || entry.stage == "ResponseStarted") {
                entries.push(entry);
            }
        }
        Ok(entries)
    }
}

impl Entry {
    /// Such as `patch pods/status`, and the code if it was refused. Lists and watches go without their many kinds.
    pub(crate) fn label(&self) -> String {
        let Target { resource, subresource } = &self.object_ref;
        match (self.verb.as_str(), self.response_status.code) {
            ("list" | "watch", _) => self.verb.clone(),
            _ if resource.is_empty() => "discovery".to_owned(),
            (verb, code) => {
                let target = format!("{verb} {resource}/{subresource}");
                let refusal = if code < 400 { String::new() } else { format!(" ({code})") };
                format!("{}{refusal}", target.trim_end_matches('/'))
            }
        }
    }

    /// Access reviews store nothing.
    pub(crate) fn is_write(&self) -> bool {
        !matches!(self.verb.as_str(), "get" | "list" | "watch") && !self.object_ref.resource.ends_with("reviews")
    }

    pub(crate) fn is_event(&self) -> bool {
        self.object_ref.resource == "events"
    }
}
