//! The spoke loop: connection, session, status and finalizer of one SpokeCluster.

use std::sync::Arc;
use std::time::Duration;

use common::conditions::Phase;
use common::{Action, Cached, Failure, Key, KubeconfigSource, Task};
use jiff::Timestamp;

use super::hub::{Hub, finalizers};
use super::session::Session;
use crate::api::{DeletionPolicy, FINALIZER, ReplicationRule, SpokeCluster};
use crate::link::{Contact, Link, Outage};
use crate::meter::Meter;
use crate::plan::departure;
use crate::plan::marks::parse_key;

/// What runs for one SpokeCluster. Dropping it stops all of that.
pub(super) struct Member {
    uid: String,
    meter: Arc<Meter>,
    /// `None` while the spoke is suspended.
    link: Option<Link>,
    contact: Contact<(Arc<Session>, Arc<Task>)>,
}

impl Member {
    pub(super) fn follows(&self, spoke: &Cached<SpokeCluster>) -> bool {
        self.uid == spoke.uid && self.link.as_ref().map(Link::source) == source(spoke).as_ref()
    }

    pub(super) fn contact(&self) -> Contact<Arc<Session>> {
        match &self.contact {
            Contact::Connecting => Contact::Connecting,
            Contact::Down(outage) => Contact::Down(outage.clone()),
            Contact::Up((session, _)) => Contact::Up(session.clone()),
        }
    }

    pub(super) fn session(&self) -> Option<Arc<Session>> {
        if let Contact::Up((session, _)) = &self.contact { Some(session.clone()) } else { None }
    }

    fn new(hub: &Hub, spoke: &Cached<SpokeCluster>, meter: Arc<Meter>) -> Self {
        let (queue, key) = (hub.spoke_queue.clone(), spoke.key.clone());
        let start =
            |source| Link::start(&hub.runtime, &hub.policy, &spoke.key, source, &meter, move || queue.add(key.clone()));
        Self { uid: spoke.uid.clone(), link: source(spoke).map(start), meter, contact: Contact::Connecting }
    }

    /// Starts or ends the session as the link says. Gives whether the rules have news.
    fn catch_up(&mut self, hub: &Arc<Hub>, key: &Key) -> bool {
        let suspended = || Contact::Down(Outage { reason: "Suspended", message: "spec.suspend is set".into() });
        self.contact = match (self.link.as_ref().map_or_else(suspended, Link::contact), &self.contact) {
            (Contact::Connecting, Contact::Connecting) => return false,
            (Contact::Down(new), Contact::Down(old)) if new == *old => return false,
            (Contact::Up(new), Contact::Up((session, _))) if Arc::ptr_eq(&new, &session.connection) => return false,
            (Contact::Connecting, _) => Contact::Connecting,
            (Contact::Down(outage), _) => Contact::Down(outage),
            (Contact::Up(connection), _) => {
                let (session, task) = Session::start(hub, key, connection);
                Contact::Up((session, Arc::new(task)))
            }
        };
        self.meter.queue_depth.set(0);
        true
    }
}

fn source(cached: &Cached<SpokeCluster>) -> Option<KubeconfigSource> {
    let spoke = cached.valid().filter(|spoke| !spoke.spec.suspend)?;
    Some(KubeconfigSource { secret: Key::new(&cached.key.namespace, spoke.secret_name()), keys: spoke.secret_keys() })
}

pub(super) async fn reconcile(hub: Arc<Hub>, key: Key) -> Result<Action, Failure> {
    let Some(cached) = hub.spokes.get(&key).filter(|spoke| hub.owns(spoke) || hub.borrows(spoke)) else {
        let departed = hub.state.members.write().remove(&key);
        drop(departed);
        return Ok(Action::Done);
    };
    connect(&hub, &cached);
    if !hub.owns(&cached) {
        return Ok(Action::Done);
    }
    let spoke = hub.decoded(&cached)?;
    let is_held = finalizers(&cached).iter().any(|name| name == FINALIZER);
    let mut deadline = None;
    match spoke.spec.deletion_policy {
        DeletionPolicy::Orphan if is_held => return hub.release(&cached).await.map(|()| Action::Done),
        DeletionPolicy::Delete if !is_held && !cached.terminating => {
            return hub.hold(cached).await.map(|_| Action::After(Duration::ZERO));
        }
        DeletionPolicy::Delete if is_held && cached.terminating => match departure(&hub, &cached, spoke).await? {
            Departure::Now => return hub.release(&cached).await.map(|()| Action::Done),
            Departure::Later(at_most) => deadline = at_most,
        },
        _ => {}
    }
    let wait = write_status(&hub, &cached, spoke).await?;
    let recheck = (cached.terminating && is_held).then_some(crate::served::POLL_INTERVAL);
    Ok([wait, deadline, recheck].into_iter().flatten().min().map_or(Action::Done, Action::After))
}

fn connect(hub: &Arc<Hub>, spoke: &Cached<SpokeCluster>) {
    let meter = Meter::of("rules", &spoke.key);
    let mut members = hub.state.members.write();
    let replaced =
        members.get(&spoke.key).is_some_and(|member| !member.follows(spoke)) && members.remove(&spoke.key).is_some();
    let member = members.entry(spoke.key.clone()).or_insert_with(|| Member::new(hub, spoke, meter));
    if member.catch_up(hub, &spoke.key) || replaced {
        let abandoned =
            spoke.valid().into_iter().flat_map(SpokeCluster::abandoned).map(|record| parse_key(&record.rule));
        hub.rule_queue.add_all(hub.rules.all().iter().map(|rule| rule.key.clone()).chain(abandoned));
    }
}

enum Departure {
    Now,
    /// With the time after which the spoke is given up, if there is one.
    Later(Option<Duration>),
}

/// The rules do the emptying; each drops the spoke from its status when it is done or has given up.
async fn departure(hub: &Hub, cached: &Cached<SpokeCluster>, spoke: &SpokeCluster) -> Result<Departure, Failure> {
    if hub.is_being_uninstalled().await? {
        return Ok(Departure::Now);
    }
    let Key { namespace, name } = &cached.key;
    let lists_it = |rule: &Cached<ReplicationRule>| {
        let mut listed =
            rule.valid().and_then(|rule| rule.status.as_ref()).into_iter().flat_map(|status| &status.spokes);
        spoke.admits(&rule.key.namespace) && listed.any(|entry| entry.name == *name && entry.namespace == *namespace)
    };
    if !hub.rules.is_listed()
        || hub.rules.all().iter().any(|rule| lists_it(rule))
        || hub.is_lent(&cached.key, spoke).await?
    {
        return Ok(Departure::Later(None));
    }
    if spoke.abandoned().is_empty() {
        return Ok(Departure::Now);
    }
    let deleted =
        spoke.metadata.deletion_timestamp.as_ref().filter(|_| !matches!(hub.contact(cached), Contact::Connecting));
    let Some(due) = deleted.and_then(|deleted| departure::abandon_at(deleted.0, spoke)) else {
        return Ok(Departure::Later(None));
    };
    if let Ok(left) = Duration::try_from(due.duration_since(Timestamp::now())) {
        return Ok(Departure::Later(Some(left)));
    }
    hub.warn(cached, "Abandoned", "The replicas listed in status.abandoned could not be removed and were left");
    Ok(Departure::Now)
}

async fn write_status(
    hub: &Hub,
    cached: &Cached<SpokeCluster>,
    spoke: &SpokeCluster,
) -> Result<Option<Duration>, Failure> {
    let old = spoke.status.clone().unwrap_or_default();
    let mut new = old.clone();
    let (phase, reason, message) = match hub.contact(cached) {
        // An attempt ends within its deadline, and says more than "connecting" would.
        Contact::Connecting => return Ok(None),
        Contact::Up(session) => {
            (new.server_version, new.cluster_id) =
                (session.connection.server_version(), session.connection.cluster_id.clone());
            (Phase::Ready, "Connected", "The API server answers".to_owned())
        }
        Contact::Down(Outage { reason: reason @ ("KubeconfigInvalid" | "KubeconfigRefused"), message }) => {
            (Phase::Stalled, reason, message)
        }
        Contact::Down(outage) if outage.is_remote() => (Phase::Reconciling, outage.reason, outage.message),
        Contact::Down(outage) => (Phase::Waiting, outage.reason, outage.message),
    };
    new.observed_generation = Some(cached.generation);
    new.conditions.set_phase(phase, reason, &message, cached.generation, Timestamp::now());
    let wait = hub.write_status(cached, &old, &new).await?;
    if let (None, Some(before), Some(now)) = (wait, &old.cluster_id, &new.cluster_id)
        && before != now
    {
        hub.warn(
            cached,
            "ClusterReplaced",
            &format!("The kubeconfig leads to another cluster: clusterID was {before} and is {now}"),
        );
    }
    Ok(wait)
}
