//! A seeded mutation fuzzer that runs inside ordinary tests, and so reaches private code on stable Rust.
//!
//! It has no view of code coverage. Instead a target describes what became of each input, and an input with a new
//! outcome is kept and mutated further. `cargo xtask fuzz` sets the two variables below.

mod mutate;

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

/// Chooses the inputs. The same seed and scale give the same ones.
pub const SEED_VARIABLE: &str = "FLOTILLA_FUZZ_SEED";
/// Multiplies each target's number of runs.
pub const SCALE_VARIABLE: &str = "FLOTILLA_FUZZ_SCALE";

const MAX_CORPUS: usize = 5000;

/// What to feed to one parser.
pub struct Target<'a> {
    /// Inputs to start from.
    pub samples: &'a [&'a str],
    /// Pieces of its syntax, to insert.
    pub words: &'a [&'a str],
    /// Inputs to try in an ordinary test run.
    pub runs: u64,
}

impl Target<'_> {
    /// Calls `check` with each input. It panics if an invariant is broken, and else returns the outcome.
    pub fn run<O: Hash>(&self, mut check: impl FnMut(&[u8]) -> O) {
        let (seed, scale) = (variable(SEED_VARIABLE), variable(SCALE_VARIABLE));
        let mut random = fastrand::Rng::with_seed(seed);
        let samples: Vec<_> = self.samples.iter().map(|sample| sample.as_bytes().to_vec()).collect();
        let (mut corpus, mut outcomes) = (samples.clone(), HashSet::new());
        let runs = self.runs.saturating_mul(scale);
        for run in 0..runs {
            // Most outcomes are refusals, so the samples must not drown among them.
            let parents = if random.u8(..3) == 0 { &samples } else { &corpus };
            let input = match samples.get(run as usize) {
                Some(sample) => sample.clone(),
                None => mutate::child(parents, self.words, &mut random),
            };
            let outcome = catch_unwind(AssertUnwindSafe(|| check(&input))).unwrap_or_else(|panic| {
                let input = shrink(input.clone(), |input| fails_quietly(|| drop(check(input))));
                eprintln!("failing input, shrunk: b\"{}\"", input.escape_ascii());
                eprintln!("to repeat it: cargo xtask fuzz --seed {seed} --scale {scale} {}", test_name());
                resume_unwind(panic)
            });
            let mut hasher = DefaultHasher::new();
            outcome.hash(&mut hasher);
            if outcomes.insert(hasher.finish()) && corpus.len() < MAX_CORPUS {
                corpus.push(input);
            }
        }
        assert!(outcomes.len() > 2, "the target tells too few outcomes apart to guide the search");
        eprintln!("fuzzed {}: {runs} inputs, {} outcomes", test_name(), outcomes.len());
    }

    /// Like [`Target::run`], for a parser of text.
    pub fn run_on_text<O: Hash>(&self, mut check: impl FnMut(&str) -> O) {
        self.run(|input| check(&String::from_utf8_lossy(input)));
    }
}

/// An outcome for a text: its first punctuation marks, with one mark for each run of letters or of digits.
pub fn outline(text: &str) -> String {
    let class = |c: char| match c {
        '0'..='9' => '0',
        _ if c.is_alphabetic() => 'a',
        _ if c.is_ascii_graphic() => c,
        _ => ' ',
    };
    let mut marks: Vec<_> = text.chars().map(class).collect();
    marks.dedup();
    marks.into_iter().take(24).collect()
}

fn variable(name: &str) -> u64 {
    std::env::var(name).map_or(1, |text| text.parse().expect("the seed and the scale are whole numbers"))
}

fn test_name() -> String {
    std::thread::current().name().unwrap_or_default().to_owned()
}

fn fails_quietly(check: impl FnOnce()) -> bool {
    thread_local!(static QUIET: std::cell::Cell<bool> = const { std::cell::Cell::new(false) });
    static HOOKED: std::sync::Once = std::sync::Once::new();
    HOOKED.call_once(|| {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            if !QUIET.get() {
                report(panic);
            }
        }));
    });
    QUIET.set(true);
    let fails = catch_unwind(AssertUnwindSafe(check)).is_err();
    QUIET.set(false);
    fails
}

/// Removes ever smaller pieces for as long as the input still fails.
fn shrink(mut input: Vec<u8>, mut fails: impl FnMut(&[u8]) -> bool) -> Vec<u8> {
    let mut piece = input.len();
    while piece > 0 {
        let mut start = 0;
        while start + piece <= input.len() {
            let shorter = [&input[..start], &input[start + piece..]].concat();
            if fails(&shorter) { input = shorter } else { start += piece }
        }
        piece /= 2;
    }
    input
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outcomes_lead_to_a_fault_that_is_six_steps_away() {
        let steps = |input: &[u8]| input.iter().zip(b"abcabc").take_while(|(ours, theirs)| ours == theirs).count();
        let target = Target { samples: &["-"], words: &["a", "b", "c"], runs: 100_000 };
        let mut found = false;
        target.run(|input| {
            found |= steps(input) == 6;
            steps(input)
        });
        assert!(found);
    }

    #[test]
    fn a_failing_input_fails_the_test_and_is_shrunk() {
        let target = Target { samples: &["a", "bb", "ccc", "dddd"], words: &[], runs: 4 };
        assert!(!fails_quietly(|| target.run(<[u8]>::len)));
        assert!(fails_quietly(|| target.run(|input| 100 / (4 - input.len()))));
        assert_eq!(shrink(b"a [ b ] c".to_vec(), |input| input.contains(&b'[') && input.contains(&b']')), b"[]");
    }
}
