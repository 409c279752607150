//! Shows each controller at work on real API servers.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use tests::programs::KUBERNETES;
use tests::scenes::{Stage, heading};
use tests::stop_everything;
use tokio::signal::unix::{SignalKind, signal};

/// Whether a signal is the expected way to end.
static STAYING_UP: AtomicBool = AtomicBool::new(false);
static STOPPING: AtomicBool = AtomicBool::new(false);

pub(crate) fn demo(keep: bool) -> Result<()> {
    stop_on_signal()?;
    let outcome = show(keep);
    if STOPPING.swap(true, Ordering::SeqCst) {
        // The servers were stopped under us, so the error is no news. The signal's thread ends the process.
        park();
    }
    stop_everything()?;
    outcome
}

fn show(keep: bool) -> Result<()> {
    println!("Starting four Kubernetes control planes on loopback, and the four controllers.");
    println!("etcd, kube-apiserver and kube-controller-manager are real. The host's node is simulated:");
    println!("it stands in for the scheduler and the kubelet, so pods get a status but no container runs.");
    let stage = Stage::start(&["--leader-elect", "--log-level=info"])?;
    let clusters = [("host", &stage.host), ("tenant", &stage.tenant), ("hub", &stage.hub), ("edge", &stage.edge)];
    println!();
    for (name, cluster) in clusters {
        let version = cluster.request("GET", "/version", None)?;
        println!("  {name:>6}: {} at {}", version["gitVersion"].as_str().unwrap_or_default(), cluster.url());
    }
    stage.play().inspect_err(|_| {
        for (name, controller) in stage.controllers.iter().filter(|_| !STOPPING.load(Ordering::SeqCst)) {
            eprintln!("\nThe end of {name}'s log:\n{}", controller.last_lines(10));
        }
    })?;
    if !keep {
        println!("\nDone. With --keep, the clusters stay up for you to try.");
        return Ok(());
    }

    heading("Everything stays up. In another terminal, try:");
    let kubectl = KUBERNETES.path("kubectl")?;
    println!();
    for (name, cluster) in clusters {
        println!(
            "  {name}_kubectl() {{ '{}' --kubeconfig '{}' \"$@\"; }}",
            kubectl.display(),
            cluster.kubeconfig_path().display()
        );
    }
    println!();
    for line in [
        "host_kubectl get virtualclusters,zservices --all-namespaces",
        "tenant_kubectl run hello --image=example.com/hello && tenant_kubectl get pods --output wide",
        "host_kubectl --namespace shop scale zservice cart --replicas 5",
        "hub_kubectl --namespace shop get resourcebinding web-deployment --output yaml",
        "hub_kubectl --namespace fleet get spokeclusters,replicationrules",
        "edge_kubectl --namespace apps delete configmap settings && edge_kubectl --namespace apps get configmaps",
    ] {
        println!("  {line}");
    }
    println!();
    for (name, controller) in &stage.controllers {
        println!("  {name:>10}: {}, log in {}", controller.metrics_url(), controller.log_path().display());
    }
    STAYING_UP.store(true, Ordering::SeqCst);
    println!("\nPress Ctrl-C to stop.");
    park()
}

fn park() -> ! {
    loop {
        std::thread::park();
    }
}

/// The harness would clean up after us anyway, but only once we are gone; this way it is done when the prompt returns.
fn stop_on_signal() -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let (mut interrupt, mut terminate) = {
        let _entered = runtime.enter();
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)
    };
    std::thread::spawn(move || {
        let status = runtime.block_on(async {
            tokio::select! {
                _ = interrupt.recv() => 130,
                _ = terminate.recv() => 143,
            }
        });
        STOPPING.store(true, Ordering::SeqCst);
        let stopped = stop_everything().inspect_err(|error| eprintln!("xtask: {error:#}"));
        std::process::exit(if stopped.is_ok() && STAYING_UP.load(Ordering::SeqCst) { 0 } else { status });
    });
    Ok(())
}
