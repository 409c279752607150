//! A render saved with what it was made from. Children are built from this, never from a fresh render,
//! so a release that renders differently restarts nothing.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::children::Parent;
use super::inputs::Input;
use super::render::{Render, run_template};
use super::view::Child;
use crate::api::Definition;

/// The current revision and two more.
const KEPT: usize = 3;

/// The `data` of a ControllerRevision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Saved {
    /// The ZService's generation at the time. A cached ZService that is older than this is stale.
    pub generation: i64,
    pub spec: Definition,
    pub inputs: Vec<Input>,
    pub render: Render,
}

impl Saved {
    /// A revision nests its parts a little deeper, which can pass the parser's limit. It would then be saved for ever.
    pub(crate) fn can_be_read_back(&self) -> bool {
        serde_json::from_str::<Self>(&json!(self).to_string()).is_ok()
    }

    pub(crate) fn is_made_from(&self, spec: &Definition, inputs: &[Input]) -> bool {
        self.spec == *spec
            && self.inputs.iter().map(|input| &input.version).eq(inputs.iter().map(|input| &input.version))
    }

    /// Whether the old workload must be gone before one of another kind starts.
    pub(crate) fn forbids_overlap(&self) -> bool {
        let strategy = run_template(&self.inputs).ok().flatten().and_then(|template| template.deployment?.strategy);
        strategy.is_some_and(|strategy| strategy["type"] == "Recreate")
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Revision {
    pub name: String,
    pub number: i64,
    pub saved: Saved,
}

impl Revision {
    /// The name depends only on the owner and the number, so two writers cannot both save the same number.
    pub(crate) fn new(parent: Parent, number: i64, saved: Saved) -> Self {
        let owner: String = common::hash::name_hash(&[parent.uid.unwrap_or_default()]).chars().take(8).collect();
        Self { name: format!("{}-{owner}-{number}", parent.name), number, saved }
    }

    pub(crate) fn read(object: &Child) -> Option<Self> {
        let saved = serde_json::from_str(object.data.as_ref()?.get()).ok()?;
        Some(Self { name: object.metadata.name.clone(), number: number_in(&object.metadata.name)?, saved })
    }

    pub(crate) fn object(&self, parent: Parent) -> Value {
        let body = json!({"revision": self.number, "data": self.saved});
        parent.child("apps/v1", "ControllerRevision", &self.name, None, body)
    }
}

/// The number at the end of a revision's or a run's name.
pub(crate) fn number_in(name: &str) -> Option<i64> {
    name.rsplit_once('-')?.1.parse().ok()
}

/// Which of the revisions with these numbers to delete. The one that the latest run was made from is among those kept.
pub(crate) fn surplus(mut numbers: Vec<i64>, of_run: Option<i64>) -> Vec<i64> {
    numbers.sort_by_key(|&number| std::cmp::Reverse((Some(number) == of_run, number)));
    numbers.into_iter().skip(KEPT).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn three_are_kept_and_the_runs_own_is_one_of_them() {
        assert_eq!(surplus(vec![1, 5, 3, 4, 2], None), [2, 1]);
        assert_eq!(surplus(vec![1, 5, 3, 4, 2], Some(1)), [3, 2]);
        assert!(surplus(vec![1, 2, 3], Some(3)).is_empty());
    }

    #[test]
    fn the_stored_form_is_read_and_written_unchanged() {
        let stored = json!({
            "generation": 4,
            "spec": {"kind": "Job", "image": "app", "run": {"policy": "Manual", "onChange": "Wait"}},
            "inputs": [{"kind": "ZRunTemplate", "name": "t", "hash": "0123", "content": {"mainContainer": "main"}}],
            "render": {
                "kind": "Job",
                "image": "app",
                "template": {"spec": {"restartPolicy": "Never"}},
                "deployment": {},
                "job": {"backoffLimit": 2},
            },
        });
        let saved = Saved::deserialize(&stored).unwrap();
        let parent = Parent { namespace: "shop", name: "cart", uid: Some("uid-1") };
        let revision = Revision::new(parent, 12, saved);
        assert_eq!(revision.object(parent)["data"], stored);
        assert_eq!(revision.name, "cart-jje2z6fg-12");
        assert_eq!(number_in(&revision.name), Some(12));
    }
}
