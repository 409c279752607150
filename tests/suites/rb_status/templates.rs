//! A template's status under the compiled-in rules, and when it must be left alone.

use anyhow::Result;
use serde_json::{Value, json};
use tests::{Binary, Fault, Proxy, User};

use crate::world::{World, condition, running, stays, with, workload_spec};

#[test]
fn the_generation_follows_the_template_even_if_no_work_changes() -> Result<()> {
    let world = World::new()?;
    let _controller = world.start()?;
    let ahead = with(running(1), json!({"resourceTemplateGeneration": 2}));
    let web = world.app("apps/v1", "Deployment", "web").deploy(workload_spec(), &[ahead])?;
    web.expect("/observedGeneration", json!(1))?;
    web.patch(json!({"spec": {"replicas": 9}}))?;
    web.expect("/observedGeneration", json!(2))
}

#[test]
fn a_rollout_is_not_observed_while_a_scheduled_cluster_has_no_work() -> Result<()> {
    let world = World::new()?;
    let _controller = world.start()?;
    let web = world.app("apps/v1", "StatefulSet", "web");
    web.create(workload_spec())?;
    web.bind(&["m1", "m2"], json!({}))?;
    web.expect_items(&[], "False")?;
    web.add_work("m1", &running(1))?;
    web.expect("", json!({"replicas": 1, "availableReplicas": 0}))?;
    web.add_work("m2", &running(2))?;
    web.expect("", json!({"replicas": 3, "availableReplicas": 0, "observedGeneration": 1}))
}

#[test]
fn an_overwritten_status_is_restored_and_other_fields_are_kept() -> Result<()> {
    let world = World::new()?;
    let _controller = world.start()?;
    let web = world.deployment("web", &[2])?;
    web.expect("/replicas", json!(2))?;
    web.patch_status(json!({"replicas": 9, "readyReplicas": 9, "collisionCount": 1}))?;
    web.expect("", json!({"replicas": 2, "observedGeneration": 1, "collisionCount": 1}))
}

#[test]
fn a_status_overwritten_before_the_watch_first_works_is_restored() -> Result<()> {
    let world = World::new()?;
    let proxy = Proxy::start(world.cluster)?;
    proxy.set_rule(
        |seen| {
            if seen.path.contains("/deployments?") { Fault::status(500, "InternalError") } else { Fault::None }
        },
    );
    let web = world.deployment("web", &[2])?;
    let _controller = world.start_behind(&proxy, &[])?;
    web.expect("/replicas", json!(2))?;
    web.patch_status(json!({"replicas": 9}))?;
    proxy.heal();
    web.expect("/replicas", json!(2))
}

#[test]
fn a_conflict_is_retried_quietly_from_a_fresh_read() -> Result<()> {
    let world = World::new()?;
    let proxy = Proxy::start(world.cluster)?;
    let web = world.deployment("web", &[1])?;
    let controller = world.start_behind(&proxy, &[])?;
    web.expect("/replicas", json!(1))?;

    proxy.stall_watches("deployments");
    web.patch_status(json!({"collisionCount": 1}))?;
    web.report("m1", &running(2))?;
    web.expect("", json!({"replicas": 2, "observedGeneration": 1, "collisionCount": 1}))?;
    let writes = world.cluster.wait_until_quiet(&controller.user)?;
    assert_eq!(writes.iter().filter(|write| write.code == 409).count(), 1);
    assert_eq!(controller.metric("controller_runtime_reconcile_errors_total", &[])?, 0.0);
    web.ensure_no_warning()
}

#[test]
fn a_leftover_binding_does_not_write_to_a_new_template_of_the_same_name() -> Result<()> {
    let world = World::new()?;
    let _controller = world.start()?;
    let web = world.deployment("web", &[1])?;
    web.expect("/replicas", json!(1))?;
    world.cluster.delete("Deployment", &world.namespace, "web")?;
    let uid = web.create(workload_spec())?["metadata"]["uid"].take();
    web.report("m1", &running(2))?;
    web.expect_binding("/aggregatedStatus/0/status/replicas", json!(2))?;
    stays("the new template's status", json!({}), || web.status(""))?;

    web.patch_binding(json!({"spec": {"resource": {"uid": uid}}}))?;
    web.expect("/replicas", json!(2))
}

#[test]
fn a_binding_cannot_reach_into_another_namespace() -> Result<()> {
    let (world, other) = (World::new()?, World::new()?);
    let _controller = Binary::start(
        "rb-status",
        world.cluster,
        &["--namespaces", &format!("{},{}", world.namespace, other.namespace)],
    )?;
    let (theirs, ours) = (other.app("apps/v1", "Deployment", "web"), world.app("apps/v1", "Deployment", "web"));
    theirs.create(workload_spec())?;
    theirs.patch_status(json!({"replicas": 5}))?;
    ours.bind(&[], json!({"spec": {"resource": {"namespace": other.namespace}}}))?;
    ours.expect_binding_warning("outside the binding's namespace")?;
    assert_eq!(theirs.status("")?, json!({"replicas": 5}));
    Ok(())
}

#[test]
fn a_kind_installed_later_is_found_and_gets_the_templates_own_generation() -> Result<()> {
    let world = World::new()?;
    let _controller = world.start()?;
    let clones = world.app("apps.kruise.io/v1alpha1", "CloneSet", "web");
    clones.add_work("m1", &running(3))?;
    clones.bind(&["m1"], json!({}))?;
    clones.expect_items(&["m1"], "True")?;
    clones.expect_binding_warning("does not serve CloneSet")?;

    world.define("apps.kruise.io/v1alpha1", "CloneSet", true)?;
    clones.create(json!({}))?;
    clones.expect("/replicas", json!(3))?;
    clones.expect("/observedGeneration", json!(1))
}

#[test]
fn a_condition_stamped_with_the_time_is_not_stamped_again() -> Result<()> {
    let world = World::new()?;
    world.define("kubeflow.org/v1", "TFJob", true)?;
    let controller = world.start()?;
    let failed = |pods: u32| json!({"conditions": [condition("Failed", "True", "")], "replicaStatuses": {"PS": {"failed": pods}}});
    let job = world.app("kubeflow.org/v1", "TFJob", "train").deploy(json!({}), &[failed(1)])?;
    job.expect("/conditions/0/reason", json!("TFJobFailed"))?;
    let conditions = job.status("/conditions")?;
    // This takes more than a second, so a new stamp would differ.
    world.cluster.wait_until_quiet(&controller.user)?;
    job.report("m1", &failed(2))?;
    job.expect("", json!({"conditions": conditions, "replicaStatuses": {"PS": {"failed": 2}}}))
}

#[test]
fn a_bad_status_from_a_member_warns_and_leaves_the_template_as_it_is() -> Result<()> {
    let world = World::new()?;
    let controller = world.start()?;
    let web = world.deployment("web", &[1])?;
    web.expect("/replicas", json!(1))?;
    web.report("m1", &json!({"replicas": "two"}))?;
    web.expect_warning("the status from cluster m1 is invalid: replicas")?;
    web.report("m1", &json!({"replicas": 1, "readyReplicas": 5}))?;
    web.expect_warning("cannot write the status")?;
    assert_eq!(web.status("")?, json!({"replicas": 1, "observedGeneration": 1}));
    let labels = [("kind", "Deployment.apps"), ("interpreter", "built-in"), ("result", "error")];
    assert!(controller.metric("flotilla_rb_status_aggregations_total", &labels)? >= 1.0);
    web.report("m1", &running(3))?;
    web.expect("/replicas", json!(3))
}

#[test]
fn only_a_load_balancer_service_is_written() -> Result<()> {
    let world = World::new()?;
    let _controller = world.start()?;
    let status = json!({"loadBalancer": {"ingress": [{"hostname": "lb.example.com"}]}});
    let service =
        world.app("v1", "Service", "web").deploy(json!({"ports": [{"port": 80}]}), std::slice::from_ref(&status))?;
    service.expect_items(&["m1"], "True")?;
    stays("a ClusterIP Service's status", Value::Null, || service.status("/loadBalancer/ingress"))?;
    service.patch(json!({"spec": {"type": "LoadBalancer"}}))?;
    service.expect("", status)?;
    service.ensure_no_warning()
}

#[test]
fn the_least_rights_do_since_a_kind_that_may_not_be_watched_is_read_live() -> Result<()> {
    let world = World::new()?;
    let user = User::new_limited()?;
    let rule = |group: &str, resources: &[&str], verbs: &[&str]| json!({"apiGroups": [group], "resources": resources, "verbs": verbs});
    let everywhere = json!([
        rule("work.karmada.io", &["works"], &["list", "watch"]),
        rule("config.karmada.io", &["*"], &["list", "watch"]),
    ]);
    let in_namespace = json!([
        rule("work.karmada.io", &["resourcebindings"], &["get", "list", "watch"]),
        rule("*", &["resourcebindings/status", "deployments/status"], &["patch"]),
        rule("apps", &["deployments"], &["get"]),
        rule("", &["events"], &["create", "patch"]),
    ]);
    world.cluster.grant(&user, "", &everywhere)?;
    world.cluster.grant(&user, &world.namespace, &in_namespace)?;
    let controller = Binary::spawn("rb-status", world.cluster.url(), &user, &["--namespaces", &world.namespace])?;
    controller.wait_until_ready()?;
    let web = world.deployment("web", &[1])?;
    web.expect("/replicas", json!(1))?;
    web.report("m1", &running(2))?;
    web.expect("/replicas", json!(2))
}
