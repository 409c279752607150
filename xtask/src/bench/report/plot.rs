//! An SVG with a bar for each target that is a share of the peer's or the floor's figure.

use super::targets::{Basis, Verdict, judge};
use super::{Results, Subject, number};

const WIDTH: usize = 860;
const ROW: usize = 26;
/// Where the bars begin, and the room that the longest may take.
const LEFT: f64 = 290.0;
const ROOM: f64 = 400.0;
const STYLE: &str = "text{font:13px sans-serif;fill:#24292f;dominant-baseline:central}.title{font-weight:bold}\
    .other{fill:#dde1e6}.met{fill:#1f6fb5}.missed{fill:#d9730d}.limit{fill:#24292f}";

pub(crate) fn plot(results: &Results) -> String {
    let verdicts = judge(results);
    let against = |subject| {
        let compared = verdicts.iter().filter(|verdict| verdict.basis == Basis::Other(subject));
        compared.filter_map(|verdict| Some((verdict, verdict.value()?))).collect::<Vec<_>>()
    };
    let groups = [Subject::Peer, Subject::Floor].map(|subject| (subject, against(subject)));
    let ends = groups.iter().flat_map(|(_, bars)| bars).map(|(verdict, ratio)| ratio.max(verdict.limit));
    let unit = ROOM / ends.fold(1.0, f64::max);

    let mut rows = Vec::new();
    for (subject, bars) in groups.iter().filter(|(_, bars)| !bars.is_empty()) {
        rows.push(format!(
            r#"<text class="title" x="12">Flotilla against the {subject} (grey); shorter is better</text>"#
        ));
        rows.extend(bars.iter().map(|(verdict, ratio)| bar(verdict, *ratio, unit)));
    }
    let legend = "The black mark is the target. A blue bar meets it, and an orange one misses it.";
    let legend = if rows.is_empty() { "No load has run at full size beside a peer or the floor." } else { legend };
    rows.push(format!(r#"<text x="12">{legend}</text>"#));

    let height = (rows.len() + 1) * ROW;
    let placed =
        (1..).zip(rows).map(|(row, shapes)| format!("<g transform=\"translate(0 {})\">{shapes}</g>\n", row * ROW));
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{height}\" viewBox=\"0 0 {WIDTH} {height}\">\n\
         <style>{STYLE}</style>\n<rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n{}</svg>\n",
        placed.collect::<String>()
    )
}

/// `unit` is the length of the other subject's bar.
fn bar(verdict: &Verdict, ratio: f64, unit: f64) -> String {
    let rectangle = |class: &str, x: f64, width: f64, height: i32| {
        format!(r#"<rect class="{class}" x="{x:.1}" y="{}" width="{width:.1}" height="{height}"/>"#, -height / 2)
    };
    let [ours, other] = [verdict.ours, verdict.divisor].map(|value| value.map(number).unwrap_or_default());
    [
        format!(r#"<text x="12">{}: {}</text>"#, verdict.load, verdict.what),
        rectangle("other", LEFT, unit, 18),
        rectangle(if verdict.is_met() == Some(true) { "met" } else { "missed" }, LEFT, ratio * unit, 10),
        rectangle("limit", LEFT + verdict.limit * unit - 1.0, 2.0, 22),
        format!(r#"<text x="{}">{}× ({ours} to {other})</text>"#, LEFT + ROOM + 12.0, number(ratio)),
    ]
    .concat()
}
