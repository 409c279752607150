//! Chooses the version of each shared input that a ZService runs on, and whether that needs a new render.

use super::Verdict;
use super::inputs::{Input, resolve};
use super::render::{Render, render};
use super::revision::Saved;
use crate::api::{Definition, InputKind, InputVersion};

pub(crate) struct Situation<'a> {
    pub name: &'a str,
    pub generation: i64,
    pub definition: &'a Definition,
    pub saved: Option<&'a Saved>,
    /// The versions in status. They still pin the service if its revision was deleted.
    pub recorded: &'a [InputVersion],
    pub find: &'a dyn Fn(InputKind, &str) -> Option<Input>,
}

#[derive(Debug)]
pub(crate) struct Choice {
    /// A revision to save; `None` if the saved one stands.
    pub next: Result<Option<Saved>, Verdict>,
    /// Current versions that the service may not take until their rollouts admit it.
    pub waiting: Vec<InputVersion>,
}

struct Attempt {
    /// `None` if the service is pinned to a version of which no copy is left.
    rendered: Result<Option<(Vec<Input>, Render)>, Verdict>,
    waiting: Vec<InputVersion>,
}

impl Attempt {
    fn render(&self) -> Option<&Render> {
        self.rendered.as_ref().ok()?.as_ref().map(|(_, render)| render)
    }
}

impl Situation<'_> {
    pub(crate) fn choose(&self, mut admitted: Vec<InputVersion>) -> Choice {
        let mut best = self.attempt(&admitted);
        // A version that leaves the render as it is disturbs nothing, and so needs no admission.
        for version in best.waiting.clone() {
            admitted.push(version);
            let trial = self.attempt(&admitted);
            if trial.render().is_some() && trial.render() == best.render() {
                best = trial;
            } else {
                admitted.pop();
            }
        }
        let next = best.rendered.map(|rendered| {
            let (inputs, render) = rendered.filter(|(inputs, _)| self.unchanged(inputs).is_none())?;
            Some(Saved { generation: self.generation, spec: self.definition.clone(), inputs, render })
        });
        Choice { next, waiting: best.waiting }
    }

    fn attempt(&self, admitted: &[InputVersion]) -> Attempt {
        let (mut waiting, mut copy_is_lost) = (Vec::new(), false);
        let inputs = resolve(self.definition, self.find, |current| {
            let copy =
                self.saved.and_then(|saved| saved.inputs.iter().find(|i| i.version.same_object(&current.version)));
            let recorded = || self.recorded.iter().find(|version| version.same_object(&current.version));
            let pinned = if self.saved.is_some() { copy.map(|copy| &copy.version) } else { recorded() };
            if pinned.is_none_or(|pinned| *pinned == current.version) || admitted.contains(&current.version) {
                return current;
            }
            if !waiting.contains(&current.version) {
                waiting.push(current.version.clone());
            }
            copy_is_lost |= copy.is_none();
            copy.cloned().unwrap_or(current)
        });
        let rendered = inputs.and_then(|inputs| {
            let render = match self.unchanged(&inputs) {
                _ if copy_is_lost => return Ok(None),
                Some(saved) => saved.render.clone(),
                None => render(self.name, self.definition, &inputs)?,
            };
            Ok(Some((inputs, render)))
        });
        Attempt { rendered, waiting }
    }

    fn unchanged(&self, inputs: &[Input]) -> Option<&Saved> {
        self.saved.filter(|saved| saved.is_made_from(self.definition, inputs))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::plan::Reason;
    use crate::plan::fixtures::{definition, finder, shared};

    fn template(name: &str, tier: &str) -> Input {
        shared(InputKind::ZRunTemplate, name, json!({"template": {"metadata": {"labels": {"tier": tier}}}}))
    }

    fn choose(spec: Value, saved: Option<&Saved>, current: &[Input], admitted: &[Input]) -> Choice {
        let (definition, find) = (&definition(spec), &finder(current));
        let situation = Situation { name: "web", generation: 1, definition, saved, recorded: &[], find };
        situation.choose(admitted.iter().map(|input| input.version.clone()).collect())
    }

    fn spec(image: &str, template: &str) -> Value {
        json!({"image": image, "runTemplate": template})
    }

    fn saved_on_old() -> Saved {
        choose(spec("app:1", "t"), None, &[template("t", "old")], &[]).next.unwrap().unwrap()
    }

    fn tier(choice: Choice) -> Value {
        choice.next.unwrap().unwrap().render.template["metadata"]["labels"]["tier"].clone()
    }

    #[test]
    fn a_saved_render_stands_even_if_this_release_would_render_otherwise() {
        let mut saved = saved_on_old();
        saved.render.template["metadata"]["labels"]["from"] = json!("an earlier release");
        assert_eq!(choose(spec("app:1", "t"), Some(&saved), &[template("t", "old")], &[]).next, Ok(None));
    }

    #[test]
    fn a_changed_input_waits_for_admission() {
        let (saved, new) = (saved_on_old(), [template("t", "new")]);
        let held = choose(spec("app:1", "t"), Some(&saved), &new, &[]);
        assert_eq!((held.next, held.waiting), (Ok(None), vec![new[0].version.clone()]));
        assert_eq!(tier(choose(spec("app:1", "t"), Some(&saved), &new, &new)), "new");
    }

    #[test]
    fn admission_to_one_version_does_not_cover_the_next() {
        let choice =
            choose(spec("app:1", "t"), Some(&saved_on_old()), &[template("t", "newer")], &[template("t", "new")]);
        assert_eq!(choice.next, Ok(None));
    }

    #[test]
    fn own_edits_use_the_saved_copy_and_a_new_reference_the_current_object() {
        let (saved, current) = (saved_on_old(), [template("t", "new"), template("other", "other")]);
        assert_eq!(tier(choose(spec("app:2", "t"), Some(&saved), &current, &[])), "old");
        assert_eq!(tier(choose(spec("app:1", "other"), Some(&saved), &current, &[])), "other");
    }

    #[test]
    fn a_change_that_does_not_show_in_the_render_is_taken_at_once() {
        let content = json!({"template": {"metadata": {"labels": {"tier": "old"}}}, "job": {"backoffLimit": 1}});
        let current = [shared(InputKind::ZRunTemplate, "t", content)];
        let choice = choose(spec("app:1", "t"), Some(&saved_on_old()), &current, &[]);
        assert!(choice.waiting.is_empty());
        assert_eq!(choice.next.unwrap().unwrap().inputs[0], current[0]);
    }

    #[test]
    fn a_deleted_input_is_missing_even_though_a_copy_is_saved() {
        assert_eq!(
            choose(spec("app:1", "t"), Some(&saved_on_old()), &[], &[]).next.unwrap_err().reason,
            Reason::MissingReference
        );
    }

    #[test]
    fn losing_the_revision_does_not_unpin_the_service() {
        let (recorded, current) = ([template("t", "old").version], [template("t", "new")]);
        let (definition, find) = (&definition(spec("app:1", "t")), &finder(&current));
        let situation = Situation { name: "web", generation: 1, definition, saved: None, recorded: &recorded, find };
        let held = situation.choose(Vec::new());
        assert_eq!((held.next, held.waiting.len()), (Ok(None), 1));
        assert_eq!(tier(situation.choose(vec![current[0].version.clone()])), "new");
    }
}
