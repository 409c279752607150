//! The results as Markdown tables.

use std::collections::BTreeSet;

use super::targets::{Basis, Verdict, judge};
use super::{Results, Run, Series, Subject, median, number};

pub(crate) fn figures(series: &Series) -> String {
    let subjects: BTreeSet<_> = series.runs.iter().map(|run| run.subject).collect();
    let head = |first: &str| {
        let columns = subjects.iter().map(|subject| format!("{subject}, n={}", series.runs_of(*subject).count()));
        [first.to_owned()].into_iter().chain(columns).collect()
    };
    let row = |name: String, value: &dyn Fn(&Run) -> Option<f64>| {
        let cell = |subject: &Subject| spread(series.runs_of(*subject).filter_map(value).collect());
        [name].into_iter().chain(subjects.iter().map(cell)).collect::<Vec<_>>()
    };

    let figures = series.runs.iter().flat_map(|run| &run.figures).filter(|(_, value)| **value != 0.0);
    let figures: BTreeSet<_> = figures.map(|(name, _)| name).collect();
    let figures = figures.into_iter().map(|name| row(name.clone(), &|run| run.figures.get(name).copied()));

    let phases = series.runs.iter().flat_map(|run| &run.requests);
    let requests: BTreeSet<_> =
        phases.flat_map(|(phase, counts)| counts.keys().map(move |label| (phase, label))).collect();
    let requests = requests.into_iter().map(|(phase, label)| {
        row(format!("{phase}: {label}"), &|run| {
            Some(run.requests.get(phase)?.get(label).map_or(0.0, |count| *count as f64))
        })
    });

    let clusters = series.clusters.map(|clusters| format!(", {clusters} clusters")).unwrap_or_default();
    let title = format!("## {}, scale {}{clusters} {}", series.load, series.scale, series.controller_args.join(" "));
    format!(
        "{}\n\n{}\n{}",
        title.trim_end(),
        table(head("Figure, unless zero"), figures),
        table(head("Requests"), requests)
    )
}

/// The median, and the range if the runs differ.
fn spread(mut values: Vec<f64>) -> String {
    let Some(middle) = median(&mut values) else { return String::new() };
    let [middle, least, most] = [middle, values[0], values[values.len() - 1]].map(number);
    if least == most { middle } else { format!("{middle} ({least}–{most})") }
}

pub(crate) fn targets(results: &Results) -> String {
    let verdicts = judge(results);
    let row = |verdict: &Verdict| {
        let [ours, divisor, value] =
            [verdict.ours, verdict.divisor, verdict.value()].map(|value| value.map_or("?".to_owned(), number));
        let (against, ratio) = match verdict.basis {
            Basis::Nothing => Default::default(),
            Basis::Other(subject) => (format!("{subject} {divisor}"), value),
            Basis::UsualSize => (format!("usual size {divisor}"), value),
        };
        let outcome = verdict.is_met().map_or("not measured", |is_met| if is_met { "met" } else { "**missed**" });
        let limit = format!("≤ {}", number(verdict.limit));
        Some(vec![verdict.load.to_owned(), verdict.what.clone(), ours, against, ratio, limit, outcome.to_owned()])
            .filter(|_| verdict.ours.is_some())
    };
    let head = ["Load", "Figure", "Flotilla", "Against", "Ratio", "Target", "Outcome"].map(str::to_owned);
    let count = |outcome| verdicts.iter().filter(|verdict| verdict.is_met() == outcome).count();
    let [met, missed, open] = [Some(true), Some(false), None].map(count);
    format!(
        "## Targets\n\n{}\n{met} met, {missed} missed, {open} not measured.\n",
        table(head.into(), verdicts.iter().filter_map(row))
    )
}

fn table(head: Vec<String>, rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut rows: Vec<_> = [head].into_iter().chain(rows).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or_default();
    let widths: Vec<_> = (0..rows[0].len()).map(width).collect();
    rows.insert(1, widths.iter().map(|width| "-".repeat(*width)).collect());
    let line = |row: &Vec<String>| {
        let cells: Vec<_> = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        format!("| {} |\n", cells.join(" | "))
    };
    rows.iter().map(line).collect()
}
