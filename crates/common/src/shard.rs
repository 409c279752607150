//! Which of N shards a key belongs to. Processes of different versions run side by side, so this must never change.

use std::fmt;

use sha2::{Digest, Sha256};

/// One of the parts into which keys are divided. It prints as `1-of-4`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    index: u16,
    count: u16,
}

impl Shard {
    /// The only shard of a controller that is not divided.
    pub const WHOLE: Self = Self { index: 0, count: 1 };

    /// `None` unless `index` is below `count`.
    pub fn new(index: u16, count: u16) -> Option<Self> {
        (index < count).then_some(Self { index, count })
    }

    /// The one of `count` shards that owns `key`. One more shard takes its keys from the others, and no other key moves.
    pub fn of(key: &str, count: u16) -> Self {
        // Lamping and Veach's jump consistent hash, in whole numbers.
        let mut state = Sha256::digest(key).iter().take(8).fold(0_u64, |seed, byte| seed << 8 | u64::from(*byte));
        let mut index = 0;
        loop {
            state = state.wrapping_mul(2_862_933_555_777_941_757).wrapping_add(1);
            match u16::try_from(((u64::from(index) + 1) << 31) / ((state >> 33) + 1)) {
                Ok(next) if next < count => index = next,
                _ => return Self { index, count: count.max(1) },
            }
        }
    }

    /// From 0 to one less than the count.
    pub fn index(self) -> u16 {
        self.index
    }

    /// How many shards there are.
    pub fn count(self) -> u16 {
        self.count
    }

    /// Whether it is the only one.
    pub fn is_whole(self) -> bool {
        self.count == 1
    }

    /// Whether `key` is this shard's.
    pub fn owns(self, key: &str) -> bool {
        self.is_whole() || Self::of(key, self.count) == self
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-of-{}", self.index, self.count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_keep_their_shards() {
        for (key, expected) in [
            ("", [0, 1, 2, 2, 5, 22]),
            ("default", [0, 1, 2, 2, 2, 51]),
            ("team-a", [0, 1, 1, 1, 1, 38]),
            ("shop/web-deployment", [0, 1, 1, 3, 3, 3]),
            ("i7qlmrowrhyey5ebnfsvj7moc6", [0, 1, 1, 1, 6, 22]),
            ("0b1e7c1e-6c0c-4f5e-9a53-2d1f0c7b8a11", [0, 1, 2, 2, 7, 63]),
        ] {
            assert_eq!([1, 2, 3, 4, 8, 64].map(|count| Shard::of(key, count).index), expected, "{key}");
        }
    }

    #[test]
    fn shards_are_even_and_a_key_moves_only_to_a_new_one() {
        let mut sizes = [0; 8];
        for key in (0..4000).map(|number| format!("team-{number}")) {
            for count in 1..8 {
                let (before, after) = (Shard::of(&key, count), Shard::of(&key, count + 1));
                assert!([before.index, count].contains(&after.index), "{key} went from {before} to {after}");
                assert_eq!((0..count).filter(|&index| Shard { index, count }.owns(&key)).count(), 1);
            }
            sizes[usize::from(Shard::of(&key, 8).index)] += 1;
        }
        assert!(sizes.iter().all(|size| (425..575).contains(size)), "{sizes:?}");
    }
}
