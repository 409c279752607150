//! Requests to API servers, under client-go's names.

use std::sync::LazyLock;
use std::time::Duration;

use http::{Method, StatusCode};
use prometheus::{HistogramVec, IntCounterVec};
use tokio::time::Instant;

use super::{Share, counter, forget, histogram};

static REQUESTS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter("rest_client_requests_total", "Requests to API servers, by answer.", &["code", "method", "host"])
});
static RETRIES: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter("rest_client_request_retries_total", "Requests sent again after throttling.", &["code", "verb", "host"])
});
static DURATION: LazyLock<HistogramVec> = LazyLock::new(|| {
    let buckets = [0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 15.0, 30.0, 60.0];
    histogram("rest_client_request_duration_seconds", "Time until an answer began.", &["verb", "host"], &buckets)
});

pub(crate) struct RequestMetrics {
    host: String,
    _share: Share,
}

impl RequestMetrics {
    pub(crate) fn new(host: &str) -> Self {
        let departed = host.to_owned();
        let share = Share::new(format!("host {host}"), move || {
            forget(&REQUESTS, "host", &departed);
            forget(&RETRIES, "host", &departed);
            forget(&DURATION, "host", &departed);
        });
        Self { host: host.to_owned(), _share: share }
    }

    pub(crate) fn start<'a>(&'a self, method: &'a Method) -> Measured<'a> {
        Measured { host: &self.host, method, began: Instant::now(), code: None }
    }

    pub(crate) fn retried(&self, method: &Method) {
        RETRIES.with_label_values(&["429", method.as_str(), &self.host]).inc();
    }
}

/// Counts its request when dropped, so that one cut off by a deadline counts too.
pub(crate) struct Measured<'a> {
    host: &'a str,
    method: &'a Method,
    began: Instant,
    code: Option<StatusCode>,
}

impl Measured<'_> {
    /// Returns how long the answer took.
    pub(crate) fn answered(&mut self, code: StatusCode) -> Duration {
        self.code = Some(code);
        self.began.elapsed()
    }
}

impl Drop for Measured<'_> {
    fn drop(&mut self) {
        let code = self.code.as_ref().map_or("<error>", StatusCode::as_str);
        REQUESTS.with_label_values(&[code, self.method.as_str(), self.host]).inc();
        DURATION.with_label_values(&[self.method.as_str(), self.host]).observe(self.began.elapsed().as_secs_f64());
    }
}
