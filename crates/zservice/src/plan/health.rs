//! Reads the state of a live workload, and names the cause when it is not well.

use jiff::{SignedDuration, Timestamp};

use super::view::{Child, Container, Detail};
use super::{Reason, State, Verdict};
use crate::api::{Run, RunPhase, WorkloadKind};

/// How long a container may be in trouble before we stop expecting it to pass.
const PATIENCE: SignedDuration = SignedDuration::from_secs(60);
/// Kubernetes' default for Deployments, which Jobs and Pods borrow.
const PROGRESS_DEADLINE: SignedDuration = SignedDuration::from_secs(600);

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Health {
    pub verdict: Verdict,
    /// When the verdict will change if nothing else does.
    pub changes_at: Option<Timestamp>,
}

impl From<Verdict> for Health {
    fn from(verdict: Verdict) -> Self {
        Self { verdict, changes_at: None }
    }
}

/// `pods` are those of the newest ReplicaSet: a fix must not be blamed for the pods that it replaces.
pub(crate) fn of_deployment(deployment: &Child, pods: &[&Child], now: Timestamp) -> Health {
    let (name, status) = (&deployment.metadata.name, &deployment.status);
    let rolling_out = || Verdict::progressing(format!("Deployment {name} is rolling out")).into();
    if deployment.metadata.is_terminating() || status.observed_generation < deployment.metadata.generation {
        return rolling_out();
    }
    let wanted = deployment.spec.replicas.unwrap_or(1);
    if [status.replicas, status.updated_replicas, status.available_replicas] == [wanted; 3] {
        return match wanted {
            0 => Verdict::ready(Reason::ScaledToZero, format!("Deployment {name} is scaled to zero")),
            _ => Verdict::ready(Reason::Available, format!("all pods of Deployment {name} are updated and available")),
        }
        .into();
    }
    if let Some(failure) = deployment.condition("ReplicaFailure", true) {
        return Verdict::denied(&format!("a pod of Deployment {name}"), &failure.message).into();
    }
    let timed_out = deployment.condition("Progressing", false).filter(|c| &*c.reason == "ProgressDeadlineExceeded");
    let deadline = match (timed_out, deployment.spec.progress_deadline_seconds) {
        (Some(_), _) => SignedDuration::MIN,
        (None, seconds) => seconds.map_or(PROGRESS_DEADLINE, |seconds| SignedDuration::from_secs(seconds.into())),
    };
    match (worst_trouble(pods, deadline, now), timed_out, unready(pods)) {
        (Some(trouble), Some(_), _) => Verdict { state: State::Stalled, ..trouble.verdict }.into(),
        (Some(trouble), None, _) => trouble,
        (None, Some(_), unready) => {
            let detail = unready.map(|verdict| format!(": {}", verdict.message)).unwrap_or_default();
            let message = format!("Deployment {name} made no progress within its deadline{detail}");
            Verdict::stalled(Reason::ProgressDeadlineExceeded, message).into()
        }
        (None, None, unready) => unready.map_or_else(rolling_out, Health::from),
    }
}

pub(crate) fn of_long_running_pod(pod: &Child, now: Timestamp) -> Health {
    let name = &pod.metadata.name;
    if pod.metadata.is_terminating() {
        Verdict::progressing(format!("waiting for Pod {name} to end")).into()
    } else if pod.pod_has_ended() {
        Verdict::progressing(format!("{}; it will be replaced", pod_failure(pod))).into()
    } else if pod.pod_is_ready() {
        Verdict::ready(Reason::Available, format!("Pod {name} is ready")).into()
    } else {
        let starting = || unready(&[pod]).unwrap_or_else(|| Verdict::progressing(format!("Pod {name} is starting")));
        worst_trouble(&[pod], PROGRESS_DEADLINE, now).unwrap_or_else(|| starting().into())
    }
}

/// `refusal` is the latest reason why the Job controller could not create a pod.
pub(crate) fn of_run(run: &Run, pods: &[&Child], refusal: Option<&str>, now: Timestamp) -> Health {
    let subject = format!("{} {}", run.kind, run.name);
    let again = "change spec.run.id to run again";
    match (run.phase, refusal) {
        (RunPhase::Succeeded, _) => Verdict::ready(Reason::Completed, format!("{subject} succeeded")),
        (RunPhase::Failed, _) => {
            let reason = if run.kind == WorkloadKind::Job { Reason::JobFailed } else { Reason::PodFailed };
            Verdict::stalled(reason, format!("{}; {again}", run.message.as_deref().unwrap_or(&subject)))
        }
        (RunPhase::Lost, _) => {
            Verdict::stalled(Reason::RunLost, format!("{subject} disappeared unfinished and is not repeated; {again}"))
        }
        (RunPhase::Pending, _) => Verdict::progressing(format!("{subject} is about to be created")),
        (RunPhase::Running, Some(refusal)) => Verdict::denied(&format!("a pod of {subject}"), refusal),
        (RunPhase::Running, None) => match worst_trouble(pods, PROGRESS_DEADLINE, now) {
            Some(trouble) => return trouble,
            None => Verdict::reconciling(Reason::Running, format!("{subject} is running")),
        },
    }
    .into()
}

/// Why a pod ended.
pub(crate) fn pod_failure(pod: &Child) -> String {
    let (name, status) = (&pod.metadata.name, &pod.status);
    let details = [Some(status.reason.to_string()), Some(status.message.to_string()), last_exit(&[pod])];
    let details: Vec<_> = details.into_iter().flatten().filter(|detail| !detail.is_empty()).collect();
    if details.is_empty() { format!("Pod {name} ended") } else { format!("Pod {name} failed: {}", details.join(": ")) }
}

/// The latest exit with an error among these pods' containers.
pub(crate) fn last_exit(pods: &[&Child]) -> Option<String> {
    let containers = pods.iter().flat_map(|pod| pod.containers().map(move |container| (pod, container)));
    let exits = containers.filter_map(|(pod, container)| Some((pod, container, latest_exit(container)?)));
    let failures = exits.filter(|(.., exit)| exit.exit_code != 0);
    let (pod, container, exit) = failures.max_by_key(|(pod, _, exit)| (exit.finished_at, &pod.metadata.name))?;
    Some(format!("container {} of pod {} exited with {}", container.name, pod.metadata.name, exit_code(exit)))
}

fn latest_exit(container: &Container) -> Option<&Detail> {
    container.state.terminated.as_deref().or(container.last_state.terminated.as_deref())
}

fn exit_code(exit: &Detail) -> String {
    match &*exit.reason {
        "" | "Error" | "Completed" => format!("exit code {}", exit.exit_code),
        reason => format!("exit code {} ({reason})", exit.exit_code),
    }
}

fn is_active(pod: &&&Child) -> bool {
    !pod.pod_has_ended() && !pod.metadata.is_terminating()
}

fn unready(pods: &[&Child]) -> Option<Verdict> {
    let unready = pods.iter().filter(is_active).filter(|pod| &*pod.status.phase == "Running" && !pod.pod_is_ready());
    let pod = unready.min_by_key(|pod| &pod.metadata.name)?;
    let container = pod.containers().find(|container| !container.ready && container.state.running.is_some());
    let container = container.map(|container| format!("container {} of ", container.name)).unwrap_or_default();
    Some(Verdict::reconciling(Reason::PodsNotReady, format!("{container}pod {} is not ready", pod.metadata.name)))
}

/// The most telling trouble. Ties go by text, so the answer does not depend on the order of `pods`.
fn worst_trouble(pods: &[&Child], scheduling_deadline: SignedDuration, now: Timestamp) -> Option<Health> {
    let mut found = Vec::new();
    for pod in pods.iter().filter(is_active) {
        let name = &pod.metadata.name;
        let created = pod.metadata.creation_timestamp.unwrap_or(now);
        let unready_since = pod.condition("Ready", false).and_then(|ready| ready.last_transition_time);
        let since = unready_since.or(pod.status.start_time).unwrap_or(created);
        for container in pod.containers() {
            if let Some((reason, problem)) = container_trouble(container, since) {
                found.push((reason, format!("container {} of pod {name} {problem}", container.name), since, PATIENCE));
            }
        }
        if let Some(refusal) = pod.condition("PodScheduled", false).filter(|c| &*c.reason == "Unschedulable") {
            let message = format!("pod {name} cannot be scheduled: {}", refusal.message);
            found.push((
                Reason::Unschedulable,
                message,
                refusal.last_transition_time.unwrap_or(created),
                scheduling_deadline,
            ));
        }
    }
    let mut changes_at = None::<Timestamp>;
    let verdicts = found.into_iter().map(|(reason, message, since, patience)| {
        let stalls_at = since.saturating_add(patience).unwrap_or(since);
        if stalls_at <= now {
            return Verdict::stalled(reason, message);
        }
        changes_at = Some(changes_at.map_or(stalls_at, |other| other.min(stalls_at)));
        Verdict::reconciling(reason, message)
    });
    Some(Health { verdict: verdicts.min()?, changes_at })
}

/// The kubelet's own text is left out where it alternates or counts, as each change would be a status write.
fn container_trouble(container: &Container, unready_since: Timestamp) -> Option<(Reason, String)> {
    let (image, exit) = (&container.image, latest_exit(container));
    let crashing = || {
        let code = exit.map(|exit| format!(" with {}", exit_code(exit))).unwrap_or_default();
        (Reason::CrashLoopBackOff, format!("keeps exiting{code}"))
    };
    let Some(waiting) = &container.state.waiting else {
        // A crash loop passes through short spells of running and of having just ended.
        let has_just_crashed = exit.is_some_and(|exit| exit.exit_code != 0 && exit.finished_at >= Some(unready_since));
        return (!container.ready && container.restart_count > 0 && has_just_crashed).then(crashing);
    };
    match &*waiting.reason {
        "ImagePullBackOff" | "ErrImagePull" | "ErrImageNeverPull" => {
            Some((Reason::ImagePullBackOff, format!("cannot pull image {image}")))
        }
        "InvalidImageName" => Some((Reason::InvalidImageName, format!("has the invalid image name {image}"))),
        "CreateContainerConfigError" | "CreateContainerError" => {
            Some((Reason::CreateContainerConfigError, format!("cannot be created: {}", waiting.message)))
        }
        "CrashLoopBackOff" | "RunContainerError" => Some(crashing()),
        _ => None,
    }
}

#[cfg(test)]
mod tests;
