//! Durations as Go and Kubernetes spell them: `250ms`, `1m30s`, `1.5h`.

use std::time::Duration;

const UNITS: [(&str, u128); 8] = [
    ("ns", 1),
    ("us", 1_000),
    ("µs", 1_000),
    ("μs", 1_000),
    ("ms", 1_000_000),
    ("s", 1_000_000_000),
    ("m", 60_000_000_000),
    ("h", 3_600_000_000_000),
];

/// Parses a duration that is not negative. Like Go's, it holds up to 292 years, so adding it to an instant is safe.
pub fn parse(text: &str) -> Result<Duration, String> {
    nanoseconds(text)
        .and_then(|total| i64::try_from(total).ok())
        .map(|total| Duration::from_nanos(total.unsigned_abs()))
        .ok_or_else(|| "expected a duration such as 500ms, 15s or 1m30s".to_owned())
}

fn nanoseconds(text: &str) -> Option<u128> {
    let mut rest = text.strip_prefix('+').unwrap_or(text);
    if rest == "0" {
        return Some(0);
    }
    let numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut total = 0_u128;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !numeric(c))?);
        let (unit, tail) = tail.split_at(tail.find(numeric).unwrap_or(tail.len()));
        let scale = UNITS.iter().find(|(name, _)| *name == unit)?.1;
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        // Further digits are worth less than a nanosecond, and would overflow.
        let (fraction, surplus) = fraction.split_at(fraction.len().min(18));
        let digits: u128 = format!("{whole}{fraction}").parse().ok().filter(|_| !surplus.contains('.'))?;
        let divisor = 10_u128.checked_pow(fraction.len().try_into().ok()?)?;
        total = total.checked_add(digits.checked_mul(scale)? / divisor)?;
        if tail.is_empty() {
            return Some(total);
        }
        rest = tail;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn go_forms_parse() {
        for (text, millis) in [("0", 0), ("250ms", 250), ("1m30s", 90_000), ("1.5h", 5_400_000), (".5s", 500)] {
            assert_eq!(parse(text), Ok(Duration::from_millis(millis)), "{text}");
        }
    }

    #[test]
    fn a_fraction_may_have_any_length() {
        assert_eq!(parse(&format!("1.{}s", "3".repeat(50))), Ok(Duration::from_nanos(1_333_333_333)));
        assert!(parse(&format!("1.{}.3s", "3".repeat(50))).is_err());
    }

    #[test]
    fn other_text_is_refused() {
        for text in ["", "5", "-1s", "s", "1d", "1.2.3s", "1s ", ".s", "1m5", "9999999999h"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
