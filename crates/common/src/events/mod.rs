//! Kubernetes Events, sent in the background so that they never block or fail a reconcile.

mod limiter;

use std::sync::LazyLock;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event as CoreEvent;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use prometheus::IntCounterVec;
use serde_json::json;
use tokio::sync::mpsc;
use tokio::time::Instant;
use tracing::{debug, warn};

use self::limiter::{Limiter, Verdict};
use crate::text::truncate;
use crate::{Api, ApiError, Client, Key, Kind, Patch, metrics};

const MAX_WAITING: usize = 2048;
const MAX_MESSAGE_BYTES: usize = 1024;

static EVENTS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    metrics::counter("flotilla_events_total", "Kubernetes Events, by what became of them.", &["result"])
});

/// Something to tell the people who look at an object.
#[derive(Clone, Debug)]
#[must_use]
pub struct Event {
    api_version: String,
    kind: String,
    key: Key,
    uid: String,
    warning: bool,
    routine: bool,
    reason: String,
    action: Option<&'static str>,
    message: String,
}

impl Event {
    /// News of something that went as it should.
    pub fn normal(kind: &Kind, key: &Key, uid: &str, reason: &str, message: impl AsRef<str>) -> Self {
        Self {
            api_version: kind.api_version(),
            kind: kind.kind.clone(),
            key: key.clone(),
            uid: uid.to_owned(),
            warning: false,
            routine: false,
            reason: truncate(reason, 128),
            action: None,
            message: truncate(message.as_ref(), MAX_MESSAGE_BYTES),
        }
    }

    /// News that comes with every write, and is left out when there are many.
    pub fn routine(kind: &Kind, key: &Key, uid: &str, reason: &str, message: impl AsRef<str>) -> Self {
        Self { routine: true, ..Self::normal(kind, key, uid, reason, message) }
    }

    /// News of a problem.
    pub fn warning(kind: &Kind, key: &Key, uid: &str, reason: &str, message: impl AsRef<str>) -> Self {
        Self { warning: true, ..Self::normal(kind, key, uid, reason, message) }
    }

    /// Says what the controller was doing.
    pub fn action(self, action: &'static str) -> Self {
        Self { action: Some(action), ..self }
    }
}

/// Sends Events to one cluster, one at a time and warnings first. Clones share it; it stops after the last is dropped.
#[derive(Clone)]
pub struct Recorder {
    warnings: mpsc::Sender<Event>,
    others: mpsc::Sender<Event>,
}

impl Recorder {
    /// `component` is the Events' source.
    pub fn new(client: &Client, component: &str) -> Self {
        let ((warnings, mut urgent), (others, mut rest)) = (mpsc::channel(MAX_WAITING), mpsc::channel(MAX_WAITING));
        let api = client.api(&Kind::of::<CoreEvent>()).metadata_only();
        let mut sender = Sender { api, component: component.to_owned(), limiter: Limiter::default(), failing: false };
        tokio::spawn(async move {
            loop {
                let event = tokio::select! {
                    biased;
                    Some(event) = urgent.recv() => event,
                    Some(event) = rest.recv() => event,
                    else => return,
                };
                EVENTS.with_label_values(&[sender.send(&event).await]).inc();
            }
        });
        Self { warnings, others }
    }

    /// Queues an Event, or drops it if too many wait. Repeats are folded into a count.
    pub fn publish(&self, event: Event) {
        let queue = if event.warning { &self.warnings } else { &self.others };
        if queue.try_send(event).is_err() {
            EVENTS.with_label_values(&["dropped"]).inc();
        }
    }
}

struct Sender {
    api: Api,
    component: String,
    limiter: Limiter,
    failing: bool,
}

impl Sender {
    /// Returns the result for the metric.
    async fn send(&mut self, event: &Event) -> &'static str {
        let topic = (&event.kind, &event.key, &event.uid, &event.reason, event.warning);
        let judge = if event.routine { Limiter::judge_routine } else { Limiter::judge };
        let Verdict::Send { id, count } = judge(&mut self.limiter, &topic, &event.message, Instant::now()) else {
            return "suppressed";
        };
        match self.write(event, id, count).await {
            Ok(()) => {
                self.failing = false;
                "sent"
            }
            Err(error) => {
                self.limiter.unsent(&topic);
                let (cluster, object) = (self.api.client().name(), &event.key);
                if std::mem::replace(&mut self.failing, true) {
                    debug!(cluster, %object, %error, "cannot record an Event");
                } else {
                    warn!(cluster, %object, %error, "cannot record an Event");
                }
                "failed"
            }
        }
    }

    async fn write(&self, event: &Event, id: u64, count: u32) -> Result<(), ApiError> {
        let key = event_key(&event.key, id);
        let now = Time(Timestamp::now());
        if count > 1 {
            match self.api.patch(&key, Patch::Merge, &json!({"count": count, "lastTimestamp": now})).await {
                // Events expire.
                Err(error) if error.is_not_found() => {}
                answer => return answer.map(drop),
            }
        }
        let body = json!({
            "metadata": {"name": key.name},
            "involvedObject": {
                "apiVersion": event.api_version, "kind": event.kind,
                "namespace": event.key.namespace, "name": event.key.name, "uid": event.uid,
            },
            "type": if event.warning { "Warning" } else { "Normal" },
            "reason": event.reason, "action": event.action, "message": event.message,
            "count": count, "firstTimestamp": now, "lastTimestamp": now,
            "source": {"component": self.component}, "reportingComponent": self.component,
        });
        self.api.create(&key.namespace, &body).await.map(drop)
    }
}

/// An object's name may be too long for an Event's, or hold characters such as the colon of a ClusterRole.
fn event_key(object: &Key, id: u64) -> Key {
    let plain = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
    let stem: String = object.name.chars().take(200).map(plain).collect();
    let stem = Some(stem.trim_matches('-')).filter(|stem| !stem.is_empty()).unwrap_or("object");
    Key::new(if object.namespace.is_empty() { "default" } else { &object.namespace }, format!("{stem}.{id:016x}"))
}
