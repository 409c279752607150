//! Makes a new input from known ones.

use fastrand::Rng;

const MAX_BYTES: usize = 2048;
/// Edges of numbers, and characters that parsers tend to mistake.
const AWKWARD: [&str; 18] = [
    "0",
    "9",
    "000000000000000000000",
    "999999999999999999999",
    "2147483648",
    "9223372036854775807",
    "\0",
    "\t",
    "\n",
    "\r",
    " ",
    "\\",
    "\"",
    "é",
    "\u{85}",
    "\u{a0}",
    "\u{2028}",
    "\u{feff}",
];

pub(crate) fn child(parents: &[Vec<u8>], words: &[&str], random: &mut Rng) -> Vec<u8> {
    let parent = |random: &mut Rng| random.choice(parents).map_or(&[][..], Vec::as_slice);
    let mut input = parent(random).to_vec();
    for _ in 0..1 << random.u8(..3) {
        let place = span(&input, random);
        let piece = match random.u8(..16) {
            0..=1 => Vec::new(),
            2 => vec![random.u8(..)],
            3..=4 => vec![random.u8(b' '..=b'~')],
            5..=6 => random.choice(AWKWARD).unwrap_or_default().into(),
            7..=8 => {
                let donor = parent(random);
                donor[span(donor, random)].to_vec()
            }
            9 => input[place.clone()].repeat(2 << random.u8(..6)),
            _ => random.choice(words).copied().unwrap_or_default().into(),
        };
        let replaced = if piece.is_empty() || random.bool() { place } else { place.start..place.start };
        input.splice(replaced, piece);
        input.truncate(MAX_BYTES);
    }
    input
}

/// A few bytes, or now and then a whole line.
fn span(input: &[u8], random: &mut Rng) -> std::ops::Range<usize> {
    let start = random.usize(..=input.len());
    if random.u8(..6) == 0 {
        let line_start = input[..start].iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
        let line_end = input[start..].iter().position(|byte| *byte == b'\n').map_or(input.len(), |end| start + end + 1);
        return line_start..line_end;
    }
    let longest = 1 << random.u8(..5);
    start..input.len().min(start + random.usize(1..=longest))
}
