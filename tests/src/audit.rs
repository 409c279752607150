//! What a user has asked of a cluster, from the API server's own audit log.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde_json::Value;

use crate::{Cluster, User, eventually};

/// One request. A watch counts once, when it starts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// Such as `get`, `watch` or `patch`.
    pub verb: String,
    /// Such as `pods` or `pods/status`. Empty for discovery.
    pub resource: String,
    pub namespace: String,
    pub name: String,
    pub code: u64,
    pub user_agent: String,
    pub user: String,
    pub is_dry_run: bool,
    /// When the server received it.
    pub time: Timestamp,
}

impl Request {
    /// Whether it tried to change anything but Leases and Events. Access reviews store nothing.
    pub fn is_write(&self) -> bool {
        let is_routine = matches!(self.resource.as_str(), "leases" | "events") || self.resource.ends_with("reviews");
        !matches!(self.verb.as_str(), "get" | "list" | "watch") && !is_routine
    }

    pub(crate) fn from_entry(entry: &Value) -> Self {
        let text = |pointer: &str| entry.pointer(pointer).and_then(Value::as_str).unwrap_or_default().to_owned();
        let resource = format!("{}/{}", text("/objectRef/resource"), text("/objectRef/subresource"));
        Self {
            verb: text("/verb"),
            resource: resource.trim_end_matches('/').to_owned(),
            namespace: text("/objectRef/namespace"),
            name: text("/objectRef/name"),
            code: entry["responseStatus"]["code"].as_u64().unwrap_or_default(),
            user_agent: text("/userAgent"),
            user: text("/user/username"),
            is_dry_run: text("/requestURI").contains("dryRun="),
            time: text("/requestReceivedTimestamp").parse().unwrap_or_default(),
        }
    }
}

impl Cluster {
    /// Every request of a user so far. An entry appears a moment after its answer.
    pub fn requests(&self, user: &User) -> Result<Vec<Request>> {
        let (log, mark) = (std::fs::read(self.audit_log())?, format!("\"username\":\"{}\"", user.name));
        let log = String::from_utf8_lossy(&log);
        let lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n') && line.contains(&mark));
        let mut entries = lines.map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
        entries.retain(|entry| entry["verb"] != "watch" || entry["stage"] == "ResponseStarted");
        Ok(entries.iter().map(Request::from_entry).collect())
    }

    /// The requests for which [`Request::is_write`] holds.
    pub fn writes(&self, user: &User) -> Result<Vec<Request>> {
        Ok(self.requests(user)?.into_iter().filter(Request::is_write).collect())
    }

    /// Every user's writes that were logged after the first `offset` bytes. Moves `offset` past them.
    pub fn new_writes(&self, offset: &mut u64) -> Result<Vec<Request>> {
        let (mut file, mut log) = (File::open(self.audit_log())?, Vec::new());
        file.seek(SeekFrom::Start(*offset))?;
        file.read_to_end(&mut log)?;
        log.truncate(log.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1));
        *offset += log.len() as u64;
        // A server that was killed may have left half a line.
        let entries = log.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok());
        Ok(entries.map(|entry| Request::from_entry(&entry)).filter(Request::is_write).collect())
    }

    /// Waits until a user has not written for a second and a half, and returns its writes. Fails on a write loop.
    pub fn wait_until_quiet(&self, user: &User) -> Result<Vec<Request>> {
        eventually("the writes to stop", || {
            let before = self.writes(user)?.len();
            std::thread::sleep(Duration::from_millis(1500));
            let writes = self.writes(user)?;
            ensure!(writes.len() == before, "it still writes: {:?}", writes.last());
            Ok(writes)
        })
    }
}
