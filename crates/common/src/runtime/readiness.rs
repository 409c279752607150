//! What `/readyz` reports.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

struct Entry {
    name: String,
    problem: Mutex<Option<String>>,
}

/// The checks that must all pass for this replica to be ready. Leadership is not among them.
#[derive(Clone, Default)]
pub struct Readiness(Arc<Mutex<Vec<Weak<Entry>>>>);

/// One condition for being ready. It stops counting when it and its clones are dropped.
#[derive(Clone)]
pub struct Check(Arc<Entry>);

impl Readiness {
    /// Adds a check that fails with `problem` until it is told otherwise.
    pub fn check(&self, name: impl Into<String>, problem: &str) -> Check {
        let entry = Arc::new(Entry { name: name.into(), problem: Mutex::new(Some(problem.to_owned())) });
        let mut entries = self.0.lock();
        entries.retain(|entry| entry.strong_count() > 0);
        entries.push(Arc::downgrade(&entry));
        Check(entry)
    }

    /// Whether all pass, and a line for each in the form of Kubernetes's own probes.
    pub(super) fn report(&self) -> (bool, String) {
        let entries: Vec<_> = self.0.lock().iter().filter_map(Weak::upgrade).collect();
        let (mut ready, mut lines) = (true, String::new());
        for entry in entries {
            let problem = entry.problem.lock().clone();
            ready &= problem.is_none();
            lines +=
                &problem.map_or(format!("[+]{} ok\n", entry.name), |why| format!("[-]{} failed: {why}\n", entry.name));
        }
        (ready, lines)
    }
}

impl Check {
    /// Marks it as passing.
    pub fn pass(&self) {
        *self.0.problem.lock() = None;
    }

    /// Marks it as failing. `problem` should name the cure.
    pub fn fail(&self, problem: impl Into<String>) {
        *self.0.problem.lock() = Some(problem.into());
    }
}
