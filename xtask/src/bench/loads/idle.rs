//! Each controller on an empty cluster, with its election on.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;
use tests::BINARIES;

use super::Load;
use crate::bench::driver::Server;
use crate::bench::report::Subject;
use crate::bench::trial::Trial;

struct Idle(Server);

pub(super) fn prepare() -> Result<Box<dyn Load>> {
    let server = Server::start()?;
    ["pod-syncer", "seed-sync", "zservice"].into_iter().try_for_each(|binary| server.install_own_crds(binary))?;
    ["karmada", "kubermatic"].into_iter().try_for_each(|project| server.install_foreign_crds(project))?;
    Ok(Box::new(Idle(server)))
}

impl Load for Idle {
    fn subjects(&self) -> Vec<Subject> {
        vec![Subject::Flotilla]
    }

    fn run(&mut self, trial: &mut Trial) -> Result<()> {
        trial.observe("", [&self.0])?;
        for binary in BINARIES {
            trial.phase(binary, |trial| {
                trial.start(binary, &self.0, &["--leader-elect"])?;
                let ready = trial.poll(Duration::from_millis(5), || {
                    let (code, body) = trial.controller()?.probe("/readyz")?;
                    ensure!(code == 200, "{body}");
                    Ok(Instant::now())
                })?;
                self.0.wait_for("Lease", "default", binary)?;
                std::thread::sleep(trial.options.rest());
                Ok(ready)
            })?;
            let writes = trial.get(&format!("{binary}.writes"))? + trial.get(&format!("{binary}.events"))?;
            trial.set(&format!("{binary}.writes"), writes);
            trial.stop()?;
            // A candidate that finds any trace of an earlier election waits for a Lease to run out.
            self.0.wire()?.delete("/apis/coordination.k8s.io/v1/namespaces/default/leases", &json!({}))?;
        }
        Ok(())
    }
}
