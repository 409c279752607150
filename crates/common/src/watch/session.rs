//! The task behind a watch: list, follow events, and start over when anything is in doubt.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures::FutureExt;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use parking_lot::Mutex;
use prometheus::{IntCounter, IntCounterVec, IntGauge, IntGaugeVec};
use tokio::time::Instant;
use tracing::{error, info, warn};

use super::event::{Event, Happening, Lines};
use super::object::Head;
use super::{Cached, Change, Glance, Origin, SyncState, Watch};
use crate::client::{Cursor, Page, Status, unreachable};
use crate::json::DecodeError;
use crate::metrics::{Share, counter, gauge};
use crate::{ApiError, Backoff, Key};

const RETRY: Backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(10));
/// The backoff starts over only after this long without a failure, or a list that works would hide a watch that fails.
const HEALTHY_AFTER: Duration = Duration::from_secs(10);
/// How long after the agreed end of a stream we stop waiting for it.
const SILENCE_GRACE: Duration = Duration::from_secs(5);
const MAX_LIST_TIME: Duration = Duration::from_secs(600);
const MAX_WARNINGS_A_MINUTE: usize = 100;

static ERRORS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter("flotilla_watch_errors_total", "Lists and watches that failed.", &["cluster", "resource"])
});
static STALE: LazyLock<IntGaugeVec> =
    LazyLock::new(|| gauge("flotilla_watches_stale", "Watches whose cache is not current.", &["cluster", "resource"]));

/// A started watch, shared by the tasks of its namespaces.
pub(super) struct Running<T> {
    watch: Watch<T>,
    states: Mutex<Vec<SyncState>>,
    /// When the current minute began, and how many objects were warned of in it.
    warnings: Mutex<(Instant, usize)>,
    errors: IntCounter,
    stale: IntGauge,
    _share: Share,
}

impl<T> Running<T> {
    pub(super) fn new(watch: Watch<T>, scopes: usize) -> Self {
        let labels = [watch.api.client().name().to_owned(), watch.api.kind().to_string()];
        let departed = labels.clone();
        let share = Share::new(format!("watch {labels:?}"), move || {
            let _ = (ERRORS.remove_label_values(&departed), STALE.remove_label_values(&departed));
        });
        let (errors, stale) = (ERRORS.with_label_values(&labels), STALE.with_label_values(&labels));
        stale.inc();
        Self {
            watch,
            states: Mutex::new(vec![SyncState::default(); scopes]),
            warnings: Mutex::new((Instant::now(), 0)),
            errors,
            stale,
            _share: share,
        }
    }

    /// The cache is only as good as its worst namespace.
    fn set_state(&self, scope: usize, synced: bool, error: Option<ApiError>) {
        // Held while handlers run, so that they see states in order.
        let mut states = self.states.lock();
        states[scope] = SyncState { listed: states[scope].listed || synced, synced, error };
        let state = SyncState {
            listed: states.iter().all(|state| state.listed),
            synced: states.iter().all(|state| state.synced),
            error: states.iter().find_map(|state| state.error.clone()),
        };
        let before = self.watch.shared.state.send_replace(state.clone());
        self.stale.add(i64::from(before.synced) - i64::from(state.synced));
        if before != state {
            self.watch.on_state.iter().for_each(|handler| guarded(|| handler(&state)));
        }
    }

    fn may_warn(&self) -> bool {
        let mut warnings = self.warnings.lock();
        if warnings.0.elapsed() >= Duration::from_secs(60) {
            *warnings = (Instant::now(), 0);
        }
        warnings.1 += 1;
        warnings.1 <= MAX_WARNINGS_A_MINUTE
    }

    fn notify(&self, old: Option<&Arc<Cached<T>>>, new: Option<&Arc<Cached<T>>>, origin: Origin) {
        let fault = |side: Option<&Arc<Cached<T>>>| Some(side?.value.as_ref().err()?.error.clone());
        if let (Some(object), Some(error)) = (new, fault(new).filter(|error| Some(error) != fault(old).as_ref()))
            && self.may_warn()
        {
            let (cluster, resource) = (self.watch.api.client().name(), self.watch.api.kind());
            let object = crate::text::truncate(&object.key.to_string(), 512);
            warn!(cluster, %resource, object, %error, "cannot read an object; correct that field");
        }
        let change = Change { old, new, origin };
        self.watch.on_change.iter().for_each(|handler| guarded(|| handler(&change)));
    }
}

impl<T> Drop for Running<T> {
    fn drop(&mut self) {
        // Readers may outlive the watch, and must not go on trusting it.
        let was_synced = self.watch.shared.state.send_if_modified(|state| std::mem::take(&mut state.synced));
        self.stale.sub((!was_synced).into());
    }
}

/// One handler's panic must not keep changes from the others.
fn guarded(handler: impl FnOnce()) {
    if let Err(panic) = catch_unwind(AssertUnwindSafe(handler)) {
        error!(error = crate::text::panic_message(panic.as_ref()), "a watch handler panicked");
    }
}

pub(super) async fn supervise<T: Send + Sync + 'static>(
    running: Arc<Running<T>>,
    scope: usize,
    namespace: Option<String>,
) {
    let page_size = running.watch.page_size;
    let mut session = Session { running: &running, scope, namespace, version: String::new(), page_size, failure: None };
    let mut failures = 0_u32;
    loop {
        let began = Instant::now();
        let error = match AssertUnwindSafe(session.run()).catch_unwind().await {
            Ok(Err(error)) => error,
            Err(_) => DecodeError::of_whole("could not be indexed").into(),
        };
        let was_synced = running.states.lock()[scope].synced;
        if was_synced && began.elapsed() > HEALTHY_AFTER {
            failures = 0;
        }
        if was_synced && error.code() == Some(410) {
            // Routine: the server no longer has the history that we asked for.
            running.set_state(scope, false, None);
        } else {
            session.report(error);
        }
        tokio::time::sleep(RETRY.delay(failures)).await;
        failures = failures.saturating_add(1);
    }
}

struct Session<'a, T> {
    running: &'a Running<T>,
    scope: usize,
    namespace: Option<String>,
    /// How far we have come.
    version: String,
    page_size: usize,
    /// The last failure that was logged.
    failure: Option<ApiError>,
}

/// An event, with its object decoded.
struct News<T> {
    happening: Happening,
    version: String,
    /// As `Session::wanted` gives it. A bookmark has none.
    object: Option<Result<Arc<Cached<T>>, Key>>,
}

struct Stream {
    body: Incoming,
    /// When the server has agreed to end it.
    ends: Instant,
}

impl<T: Send + Sync + 'static> Session<'_, T> {
    /// Every error leads to a new list: the server that answers next may have other data under the same versions.
    async fn run(&mut self) -> Result<std::convert::Infallible, ApiError> {
        let list = tokio::time::timeout(MAX_LIST_TIME, self.list()).await;
        let list = list.map_err(|_| ApiError::Timeout(MAX_LIST_TIME))??;
        // The cache counts as synced only once we know that we may watch too.
        let mut stream = self.open().await?;
        self.swap(list);
        loop {
            let ends = stream.ends;
            self.follow(stream).await?;
            if Instant::now() < ends {
                self.check_resumable().await?;
            }
            stream = self.open().await?;
        }
    }

    fn report(&mut self, error: ApiError) {
        self.running.errors.inc();
        if self.failure.as_ref() != Some(&error) {
            let api = &self.running.watch.api;
            let namespace = self.namespace.as_deref();
            warn!(cluster = api.client().name(), resource = %api.kind(), namespace, %error, "cannot watch; retrying");
        }
        self.failure = Some(error.clone());
        self.running.set_state(self.scope, false, Some(error));
    }

    async fn list(&mut self) -> Result<Vec<Arc<Cached<T>>>, ApiError> {
        let watch = &self.running.watch;
        let weigh = watch.shared.store.read().weigh;
        let (mut objects, mut weight, mut cursor) = (Vec::new(), 0, Cursor::default());
        loop {
            let query = watch.query().with("limit", &self.page_size.to_string()).with("continue", cursor.token());
            let reply = match watch.api.page(self.namespace.as_deref(), &query).await {
                Err(ApiError::TooLarge(_)) if self.page_size > 1 => {
                    self.page_size = self.page_size.div_ceil(4);
                    continue;
                }
                answer => answer?,
            };
            let page = Page::parse(&reply)?;
            for bytes in page.items() {
                if let Ok(object) = self.wanted(Head::read(bytes)?, bytes) {
                    weight += object.weight(weigh);
                    objects.push(object);
                    self.check_size((objects.len(), weight))?;
                }
                // A long page must not keep the thread from other clusters' work, nor outlive its watch.
                tokio::task::coop::consume_budget().await;
            }
            if !cursor.advance(&page)? {
                self.version = page.metadata.resource_version;
                return Ok(objects);
            }
            let received = reply.bytes().len();
            drop(reply);
            watch.api.client().pace(received).await;
        }
    }

    /// The object if the cache is to keep it, or else its key.
    fn wanted(&self, head: Head, bytes: &[u8]) -> Result<Arc<Cached<T>>, Key> {
        let watch = &self.running.watch;
        if !watch.sieves.iter().all(|wanted| wanted(&Glance(&head))) {
            return Err(Key::new(head.namespace, head.name));
        }
        let object = watch.shared.decode(head, bytes);
        if watch.retains(&object) { Ok(object) } else { Err(object.key.clone()) }
    }

    fn check_size(&self, (objects, weight): (usize, usize)) -> Result<(), ApiError> {
        let watch = &self.running.watch;
        if objects > watch.max_objects {
            return Err(ApiError::TooLarge(format!("{} {}", watch.max_objects, watch.api.kind())));
        }
        if weight > watch.max_bytes {
            return Err(ApiError::TooLarge(format!("{} MiB of {}", watch.max_bytes >> 20, watch.api.kind())));
        }
        Ok(())
    }

    fn swap(&mut self, list: Vec<Arc<Cached<T>>>) {
        let running = self.running;
        let origin = if running.states.lock()[self.scope].listed { Origin::Relist } else { Origin::InitialList };
        let differences = running.watch.shared.store.write().replace(self.scope, &self.version, list);
        running.set_state(self.scope, true, None);
        if self.failure.take().is_some() {
            let (api, namespace) = (&running.watch.api, self.namespace.as_deref());
            info!(cluster = api.client().name(), resource = %api.kind(), namespace, "watching again");
        }
        differences.iter().for_each(|(old, new)| running.notify(old.as_ref(), new.as_ref(), origin));
    }

    async fn open(&self) -> Result<Stream, ApiError> {
        let watch = &self.running.watch;
        let longest = watch.renew_after.as_secs().max(2);
        let seconds = fastrand::u64(longest / 2..=longest);
        let query = watch.query().with("watch", "true").with("allowWatchBookmarks", "true");
        let query = query.with("resourceVersion", &self.version).with("timeoutSeconds", &seconds.to_string());
        let ends = Instant::now() + Duration::from_secs(seconds);
        let body = watch.api.watch(self.namespace.as_deref(), &query).await?;
        if let Some(verify) = &watch.verify {
            verify().await?;
        }
        Ok(Stream { body, ends })
    }

    /// A stream that ended early may mean a restart. A server restored from a backup accepts a version from its
    /// future and then stays silent, so make sure that it has come at least as far as we have.
    async fn check_resumable(&self) -> Result<(), ApiError> {
        // Also keeps a server that ends every stream at once from being asked in a tight loop.
        tokio::time::sleep(RETRY.delay(1)).await;
        let watch = &self.running.watch;
        let reply =
            watch.api.metadata_only().page(self.namespace.as_deref(), &watch.query().with("limit", "1")).await?;
        match (Page::parse(&reply)?.metadata.resource_version.parse::<u64>(), self.version.parse::<u64>()) {
            (Ok(theirs), Ok(ours)) if theirs >= ours => Ok(()),
            _ => Err(Status::from_answer(410, b"").into()),
        }
    }

    /// Returns when the server ends the stream.
    async fn follow(&mut self, mut stream: Stream) -> Result<(), ApiError> {
        let silent = |_| ApiError::Unreachable("the watch went silent".to_owned());
        let mut lines = Lines::default();
        while let Some(frame) =
            tokio::time::timeout_at(stream.ends + SILENCE_GRACE, stream.body.frame()).await.map_err(silent)?
        {
            let data = frame.map_err(|error| unreachable(&error))?.into_data().unwrap_or_default();
            let mut unread = &data[..];
            while let Some(line) = lines.next(&mut unread)? {
                let received = line.len();
                self.apply(self.read(&line)?)?;
                drop(line);
                self.running.watch.api.client().pace(received).await;
            }
        }
        Ok(())
    }

    fn drop_unwanted(&self, key: &Key) {
        let mut store = self.running.watch.shared.store.write();
        let old = store.remove(key);
        store.advance(self.scope, &self.version);
        drop(store);
        if let Some(old) = old {
            self.running.notify(Some(&old), None, Origin::Event);
        }
    }

    fn read(&self, line: &[u8]) -> Result<News<T>, ApiError> {
        let news = |Event { happening, head, bytes }| News {
            happening,
            version: head.resource_version.clone(),
            object: (happening != Happening::Bookmark).then(|| self.wanted(head, bytes)),
        };
        // Decoding checks what skimming skips. If that fails, the fault may be the event's rather than the object's.
        let is_sound = |news: &News<T>| news.object.iter().flatten().all(|object| object.value.is_ok());
        Event::skim(line).map(news).filter(is_sound).map_or_else(|| Event::parse(line).map(news), Ok)
    }

    fn apply(&mut self, News { happening, version, object }: News<T>) -> Result<(), ApiError> {
        let running = self.running;
        let store = &running.watch.shared.store;
        self.version = version;
        match object {
            None => store.write().advance(self.scope, &self.version),
            Some(Err(key)) => self.drop_unwanted(&key),
            Some(Ok(new)) if happening == Happening::Stored => {
                let mut store = store.write();
                self.check_size(store.extent_with(&new))?;
                let origin = store.recorded(&new.key, &self.version).map_or(Origin::Event, |_| Origin::Echo);
                let mut old = store.insert(new.clone());
                store.advance(self.scope, &self.version);
                drop(store);
                if let Some(replaced) = old.take_if(|old| old.uid != new.uid) {
                    running.notify(Some(&replaced), None, Origin::Relist);
                }
                running.notify(old.as_ref(), Some(&new), origin);
            }
            Some(Ok(last)) => {
                let mut store = store.write();
                store.remove(&last.key);
                store.advance(self.scope, &self.version);
                drop(store);
                running.notify(Some(&last), None, Origin::Event);
            }
        }
        Ok(())
    }
}
