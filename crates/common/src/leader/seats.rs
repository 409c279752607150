//! The names of the Leases that a process needs. Versions that run side by side must agree on them.

use super::joint::holder;
use crate::{Key, Selector, Shard};

pub(crate) struct Seats {
    pub(super) own: Key,
    /// Each with the holder that stands for us, in the order in which they are taken.
    pub(super) joint: Vec<(Key, String)>,
}

impl Seats {
    /// `exclusive` makes selectors that share an `id` take turns.
    pub(crate) fn new(id: Key, selector: &Selector, shard: Shard, exclusive: bool) -> Self {
        let with_suffix = |key: &Key, suffix: &str| Key::new(&key.namespace, format!("{}-{suffix}", key.name));
        let hash = format!("{:.8}", crate::hash::sha256_hex(selector.to_string().as_bytes()));
        let mut own = if selector.selects_all() { id.clone() } else { with_suffix(&id, &hash) };
        let mut joint = Vec::new();
        if !shard.is_whole() {
            joint.push((own.clone(), holder(shard.count(), None)));
            own = with_suffix(&own, &shard.to_string());
        }
        if exclusive && !selector.selects_all() {
            joint.push((id, holder(shard.count(), Some(&hash))));
        }
        Self { own, joint }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leases_keep_their_names_and_holders() {
        let names = |selector: &str, count: u16, exclusive| {
            let shard = Shard::new(count - 1, count).unwrap();
            let Seats { own, joint } = Seats::new(Key::new("ns", "id"), &selector.parse().unwrap(), shard, exclusive);
            joint.iter().fold(own.name, |text, (key, holder)| format!("{text}, {}: {holder}", key.name))
        };
        assert_eq!(names("", 1, true), "id");
        assert_eq!(names("", 4, true), "id-3-of-4, id: 4 shards");
        assert_eq!(names("a=b", 1, false), "id-42144f39");
        assert_eq!(
            names("a=b", 2, true),
            "id-42144f39-1-of-2, id-42144f39: 2 shards, id: 2 shards of selector 42144f39"
        );
    }
}
