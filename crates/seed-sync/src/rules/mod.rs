//! The rules front end.
//!
//! Three kinds of loop share the work. The `spoke` loop keeps a connection and a [`session`] for each SpokeCluster.
//! The `rule` loop works out what a rule may read, records in status where it will write, hands each session an
//! assignment and sums up their reports. Both talk only to the hub. Each session has its own queue and does all the
//! talking to its spoke, so no spoke can hold up another.

mod abandoned;
mod access;
mod capi;
mod hub;
mod pool;
mod roster;
mod rule;
mod session;
mod share;
mod spoke;
mod supply;

use std::sync::Arc;

use common::{Cached, Check, Controller, Key, Kind, Queue, Recorder, Right, Runtime, SyncState, Watch, predicate};
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use k8s_openapi::api::core::v1::{Secret, ServiceAccount};

use self::hub::Hub;
use crate::api::{ReplicationRule, SpokeCluster};
use crate::args::Args;
use crate::link::{self, RETRY};
use crate::plan::marks::parse_key;

/// Indexes SpokeClusters by their kubeconfig Secret.
const BY_SECRET: &str = "secret";

pub(crate) fn kinds() -> [Kind; 2] {
    [Kind::of::<ReplicationRule>(), Kind::of::<SpokeCluster>()]
}

pub(crate) async fn run(args: &Args, runtime: &Runtime, events: &Recorder, starting: Check) {
    declare_rights(runtime);
    let cluster_id = identify(runtime, args.hub_id.is_none(), &starting).await;
    let (client, scope) = (runtime.client(), runtime.args());
    let (rule_queue, spoke_queue) = (Queue::new("replicationrule"), Queue::new("spokecluster"));

    let secret =
        |spoke: &Cached<SpokeCluster>| Some(Key::new(&spoke.key.namespace, spoke.valid()?.secret_name()).to_string());
    let spokes =
        Watch::whole(client, &Kind::of::<SpokeCluster>()).namespaces(&scope.namespaces).index(BY_SECRET, secret);
    let mut rules =
        Watch::<ReplicationRule>::whole(client, &Kind::of::<ReplicationRule>()).namespaces(&scope.namespaces);
    if scope.is_divided() {
        rules = share::follow_spokes(rules.namespaces_of(scope.shard()), &spoke_queue);
    }
    let (all_rules, all_spokes) = (rules.reader(), spokes.reader());
    let concerned_rules = move |spoke: &Cached<SpokeCluster>| {
        let abandoned =
            spoke.valid().into_iter().flat_map(SpokeCluster::abandoned).map(|record| parse_key(&record.rule));
        all_rules.all().iter().map(|rule| rule.key.clone()).chain(abandoned).collect::<Vec<_>>()
    };
    let leaving_spokes = move |_: &Cached<ReplicationRule>| {
        all_spokes.all().iter().filter(|spoke| spoke.terminating).map(|spoke| spoke.key.clone()).collect::<Vec<_>>()
    };
    let rules = rules
        .labels(&scope.watch_label_selector)
        .enqueue(&rule_queue, predicate::not_echo(), predicate::own_key)
        .enqueue(&spoke_queue, predicate::always(), leaving_spokes)
        .required(runtime.readiness())
        .start();
    let spokes = spokes
        .enqueue(&spoke_queue, predicate::not_echo(), predicate::own_key)
        .enqueue(&rule_queue, predicate::always(), concerned_rules)
        .required(runtime.readiness())
        .start();

    let hub = Arc::new(Hub {
        id: args.hub_id.clone().or(cluster_id.clone()).unwrap_or_default(),
        cluster_id,
        runtime: runtime.clone(),
        policy: args.kubeconfigs.clone(),
        events: events.clone(),
        discovery: common::Discovery::new(client),
        rules,
        spokes,
        rule_queue,
        spoke_queue,
        state: hub::State::default(),
    });
    let _capi = args.capi_discovery.then(|| capi::start(&hub));
    drop(starting);

    // With one CRD deleted, objects of the other kind must still be released.
    let is_known =
        |state: &SyncState| state.listed || state.error.as_ref().is_some_and(common::ApiError::is_not_served);
    tokio::join!(hub.rules.state_when(is_known), hub.spokes.state_when(is_known));
    let (for_rules, for_spokes) = (hub.clone(), hub.clone());
    tokio::join!(
        Controller::new(runtime, &hub.rule_queue)
            .of_objects(hub.rules.has_key())
            .run(move |key| rule::reconcile(for_rules.clone(), key)),
        Controller::new(runtime, &hub.spoke_queue)
            .of_objects(hub.spokes.has_key())
            .run(move |key| spoke::reconcile(for_spokes.clone(), key)),
    );
}

fn declare_rights(runtime: &Runtime) {
    for kind in kinds() {
        runtime.needs(Right::new(&kind, &["get", "patch"]));
        runtime.needs(Right::new(&kind, &["patch"]).subresource("status"));
    }
    runtime.needs(Right::new(&Kind::of::<Secret>(), &["get", "list", "watch"]));
    runtime.needs(Right::new(&Kind::of::<ServiceAccount>(), &["get"]));
    runtime.needs(Right::new(&Kind::of::<SubjectAccessReview>(), &["create"]).namespaces(None::<String>));
}

/// The UID of the hub's `kube-system`. If it is `required`, this waits until it can be read.
async fn identify(runtime: &Runtime, required: bool, check: &Check) -> Option<String> {
    let mut failures = 0_u32;
    loop {
        let problem = match link::cluster_id(runtime.client()).await {
            Ok(id) if id.is_some() || !required => return id,
            Ok(_) => "cannot read the namespace kube-system, whose UID marks replicas; grant get on it or set --hub-id"
                .into(),
            Err(error) => error.to_string(),
        };
        if failures == 0 {
            tracing::warn!(error = problem, "cannot identify the hub; retrying");
        }
        check.fail(problem);
        tokio::time::sleep(RETRY.delay(failures).min(crate::served::POLL_INTERVAL)).await;
        failures = failures.saturating_add(1);
    }
}
