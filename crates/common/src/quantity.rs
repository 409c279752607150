//! Kubernetes resource quantities such as `500m` and `1.5Gi`, with exact arithmetic.
//!
//! Quantities compare by value, so `1Gi` equals `1024Mi`. They print in the API server's canonical form.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;

const NANOS_PER_UNIT: i128 = 1_000_000_000;
const NANO_EXPONENT: i32 = -9;
/// Suffixes for 10^-9, 10^-6, ... 10^18.
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
/// Suffixes for 1024^0 ... 1024^6.
const BINARY_SUFFIXES: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const MAX_TEXT_BYTES: usize = 128;

/// The family of suffixes that a quantity prints with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    /// `m`, `k`, `M` and so on.
    #[default]
    Decimal,
    /// `Ki`, `Mi` and so on.
    Binary,
    /// `e3`, `e-6` and so on.
    Exponent,
}

/// Why a text is not a quantity.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseError {
    /// It is not a number with a known suffix.
    #[error("{0:?} is not a quantity: write a number with an optional suffix, such as 500m, 2 or 1.5Gi")]
    Malformed(String),
    /// It is beyond the range that is held exactly.
    #[error("the quantity {0:?} is too large: keep it below 1e29")]
    TooLarge(String),
    /// Its text is longer than any real quantity's.
    #[error("a quantity may have at most {MAX_TEXT_BYTES} characters")]
    TooLong,
}

/// An amount, exact to 10^-9. Finer input is rounded away from zero, as the API server does.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quantity {
    nanos: i128,
    format: Format,
    /// The power of ten of the last digit written. Only [`Quantity::to_f64`] depends on it.
    scale: i32,
}

impl Quantity {
    /// A whole number of units.
    pub fn from_units(units: i64, format: Format) -> Self {
        Self { nanos: i128::from(units) * NANOS_PER_UNIT, format, scale: 0 }
    }

    /// A number of thousandths.
    pub fn from_millis(millis: i64) -> Self {
        Self { nanos: i128::from(millis) * 1_000_000, format: Format::Decimal, scale: -3 }
    }

    /// Reads a JSON string or number; manifests hold both (`cpu: 2`, `cpu: "2"`).
    pub fn from_json(value: &serde_json::Value) -> Result<Self, ParseError> {
        match value {
            serde_json::Value::String(text) => text.parse(),
            other => other.to_string().parse(),
        }
    }

    /// Whether it is zero.
    pub fn is_zero(self) -> bool {
        self.nanos == 0
    }

    /// Whether it is below zero.
    pub fn is_negative(self) -> bool {
        self.nanos < 0
    }

    /// The sum, in the format of `self` unless that is zero. `None` on overflow.
    pub fn checked_add(self, other: Self) -> Option<Self> {
        let format = if self.is_zero() { other.format } else { self.format };
        Some(Self { nanos: self.nanos.checked_add(other.nanos)?, format, scale: self.scale.min(other.scale) })
    }

    /// The difference, in the format of `self` unless that is zero. `None` on overflow.
    pub fn checked_sub(self, other: Self) -> Option<Self> {
        self.checked_add(Self { nanos: other.nanos.checked_neg()?, ..other })
    }

    /// Whole units, rounded away from zero and limited to the range of `i64`.
    pub fn units(self) -> i64 {
        self.count_of(NANOS_PER_UNIT)
    }

    /// Thousandths, rounded away from zero and limited to the range of `i64`.
    pub fn millis(self) -> i64 {
        self.count_of(1_000_000)
    }

    /// The digits times a power of ten, with the rounding errors of Kubernetes' own approximation.
    pub fn to_f64(self) -> f64 {
        let digits = self.nanos / 10_i128.pow(self.scale.abs_diff(NANO_EXPONENT));
        let power = 10_u128.pow(self.scale.unsigned_abs()) as f64;
        digits as f64 * if self.scale < 0 { 1.0 / power } else { power }
    }

    fn count_of(self, step: i128) -> i64 {
        let count = self.nanos / step + (self.nanos % step).signum();
        i64::try_from(count).unwrap_or(if count < 0 { i64::MIN } else { i64::MAX })
    }
}

/// A suffix as its format, a power of ten and a power of 1024.
fn parse_suffix(suffix: &str) -> Option<(Format, i32, usize)> {
    if let Some((_, exponent)) = DECIMAL_SUFFIXES.iter().zip((NANO_EXPONENT..).step_by(3)).find(|(s, _)| **s == suffix)
    {
        return Some((Format::Decimal, exponent, 0));
    }
    if let Some(power) = BINARY_SUFFIXES.iter().position(|known| *known == suffix) {
        return Some((Format::Binary, 0, power));
    }
    let exponent: i32 = suffix.strip_prefix(['e', 'E'])?.parse().ok()?;
    // Beyond this, any digits that fit in a text overflow or round up to 1n alike.
    Some((Format::Exponent, exponent.clamp(-1000, 1000), 0))
}

/// Multiplies decimal digits, least significant first, by 1024.
fn times_1024(digits: &mut Vec<u32>) {
    let mut carry = 0;
    for digit in digits.iter_mut() {
        carry += *digit * 1024;
        *digit = carry % 10;
        carry /= 10;
    }
    while carry > 0 {
        digits.push(carry % 10);
        carry /= 10;
    }
}

/// `digits` (least significant first) × 10^`scale` in nanos, rounded up. `None` on overflow.
fn to_nanos(digits: &[u32], scale: i32) -> Option<i128> {
    let shift = scale - NANO_EXPONENT;
    let (dropped, kept) = digits.split_at(usize::try_from(-shift).unwrap_or(0).min(digits.len()));
    let whole = kept.iter().rev().try_fold(0_i128, |sum, &digit| sum.checked_mul(10)?.checked_add(digit.into()))?;
    let scaled = if whole == 0 { 0 } else { whole.checked_mul(10_i128.checked_pow(shift.max(0).unsigned_abs())?)? };
    scaled.checked_add(dropped.iter().any(|&digit| digit != 0).into())
}

impl FromStr for Quantity {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        if text.len() > MAX_TEXT_BYTES {
            return Err(ParseError::TooLong);
        }
        let malformed = || ParseError::Malformed(text.to_owned());
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
        let (number, suffix) = unsigned.split_at(end);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits: Option<Vec<u32>> = whole.chars().chain(fraction.chars()).rev().map(|c| c.to_digit(10)).collect();
        let mut digits = digits.filter(|digits| !digits.is_empty()).ok_or_else(malformed)?;
        let (format, exponent, binary_power) = parse_suffix(suffix).ok_or_else(malformed)?;

        (0..binary_power).for_each(|_| times_1024(&mut digits));
        let scale = exponent - fraction.len() as i32;
        let nanos = to_nanos(&digits, scale);
        let (nanos, scale) = if format == Format::Binary {
            // The API server caps binary quantities, and reads fractional ones at full precision.
            let cap = i128::from(i64::MAX) * NANOS_PER_UNIT;
            (nanos.map_or(cap, |nanos| nanos.min(cap)), if fraction.is_empty() { 0 } else { NANO_EXPONENT })
        } else {
            (nanos.ok_or_else(|| ParseError::TooLarge(text.to_owned()))?, scale.clamp(NANO_EXPONENT, 29))
        };
        Ok(Self { nanos: if text.starts_with('-') { -nanos } else { nanos }, format, scale })
    }
}

/// Divides `amount` by `base` as often as it goes evenly, at most `limit` times. Returns the rest and the count.
fn factor_out(mut amount: i128, base: i128, limit: usize) -> (i128, usize) {
    let mut times = 0;
    while times < limit && amount % base == 0 {
        amount /= base;
        times += 1;
    }
    (amount, times)
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_zero() {
            return f.write_str("0");
        }
        let units = self.nanos / NANOS_PER_UNIT;
        match self.format {
            Format::Binary if self.nanos % NANOS_PER_UNIT == 0 && units.abs() >= 1024 => {
                let (number, power) = factor_out(units, 1024, BINARY_SUFFIXES.len() - 1);
                write!(f, "{number}{}", BINARY_SUFFIXES[power])
            }
            Format::Binary | Format::Decimal => {
                let (number, power) = factor_out(self.nanos, 1000, DECIMAL_SUFFIXES.len() - 1);
                write!(f, "{number}{}", DECIMAL_SUFFIXES[power])
            }
            Format::Exponent => {
                let (number, power) = factor_out(self.nanos, 1000, usize::MAX);
                match NANO_EXPONENT + 3 * power as i32 {
                    0 => write!(f, "{number}"),
                    exponent => write!(f, "{number}e{exponent}"),
                }
            }
        }
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.nanos == other.nanos
    }
}

impl Eq for Quantity {}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Quantity {
    fn cmp(&self, other: &Self) -> Ordering {
        self.nanos.cmp(&other.nanos)
    }
}

impl Hash for Quantity {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.nanos.hash(state);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    fn quantity(text: &str) -> Quantity {
        text.parse().unwrap()
    }

    #[test]
    fn prints_the_canonical_form() {
        for (text, canonical) in [
            ("0Gi", "0"),
            ("+1.", "1"),
            (".5", "500m"),
            ("-1.50", "-1500m"),
            ("1000", "1k"),
            ("1024", "1024"),
            ("1024Mi", "1Gi"),
            ("1.5Gi", "1536Mi"),
            ("0.5Ki", "512"),
            ("1.1Ki", "1126400m"),
            ("12e6", "12e6"),
            ("1E4", "10e3"),
            ("1e0", "1"),
            ("1E", "1E"),
            ("0.1n", "1n"),
            ("1e-2000000000", "1e-9"),
            ("0e2000000000", "0"),
            ("9Ei", "9223372036854775807"),
        ] {
            assert_eq!(quantity(text).to_string(), canonical, "{text}");
        }
    }

    #[test]
    fn refuses_what_is_not_a_quantity() {
        for text in ["", "Mi", ".", "-", "1.2.3", "1 Gi", " 1", "1gi", "1K", "1e", "1e1.5", "--1", "1Gi5", "１"] {
            assert_eq!(text.parse::<Quantity>(), Err(ParseError::Malformed(text.into())));
        }
        assert_eq!("1e30".parse::<Quantity>(), Err(ParseError::TooLarge("1e30".into())));
        assert_eq!("1".repeat(129).parse::<Quantity>(), Err(ParseError::TooLong));
    }

    #[test]
    fn a_sum_takes_the_format_of_its_first_nonzero_term() {
        for (a, b, sum) in
            [("500m", "2", "2500m"), ("1Gi", "512Mi", "1536Mi"), ("0", "2Gi", "2Gi"), ("1k", "1Ki", "2024")]
        {
            assert_eq!(quantity(a).checked_add(quantity(b)).unwrap().to_string(), sum);
        }
        assert_eq!(quantity("1e29").checked_add(quantity("1e29")), None);
    }

    #[test]
    fn compares_by_value() {
        assert_eq!(quantity("1Gi"), quantity("1073741824"));
        assert!(quantity("1G") < quantity("1Gi"));
        assert_eq!(Quantity::from_json(&json!(0.25)), Ok(quantity("250m")));
        assert!(Quantity::from_json(&json!(null)).is_err());
    }

    #[test]
    fn converts_to_numbers() {
        assert_eq!((quantity("1001m").units(), quantity("-1u").millis(), quantity("1e25").units()), (2, -1, i64::MAX));
        assert_eq!(["2500m", "700m", "2Ki", "3k"].map(|q| quantity(q).to_f64()), [2.5, 700.0 * 0.001, 2048.0, 3000.0]);
    }

    const QUANTITY: &str = "-?[0-9]{1,6}(\\.[0-9]{0,12})?(n|u|m|k|M|G|Ki|Mi|Gi|e-?[0-9])?";

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn printing_and_subtracting_lose_nothing(a in QUANTITY, b in QUANTITY) {
            let (a, b) = (quantity(&a), quantity(&b));
            let sum = a.checked_add(b).unwrap();
            prop_assert_eq!(quantity(&sum.to_string()).checked_sub(b), Some(a));
        }

        #[test]
        fn whatever_parses_prints_as_itself(text in "[-+]?[0-9.]{0,45}[eEKMGinum]{0,2}[-+]?[0-9]{0,3}") {
            if let Ok(parsed) = text.parse::<Quantity>() {
                prop_assert_eq!(quantity(&parsed.to_string()), parsed);
                prop_assert!(parsed.to_f64().is_finite());
            }
        }
    }
}
