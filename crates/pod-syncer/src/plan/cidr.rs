//! Address ranges in a tenant's policy.

use std::{net::IpAddr, str::FromStr};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Cidr {
    base: IpAddr,
    prefix: u32,
}

impl FromStr for Cidr {
    type Err = ();

    /// A lone address is a range of one.
    fn from_str(text: &str) -> Result<Self, ()> {
        let (address, prefix) = text.split_once('/').map_or((text, None), |(address, bits)| (address, Some(bits)));
        let base: IpAddr = address.parse().map_err(drop)?;
        let width = if base.is_ipv4() { 32 } else { 128 };
        let prefix = prefix.map_or(Ok(width), str::parse).map_err(drop)?;
        if prefix > width { Err(()) } else { Ok(Self { base: first(base, prefix), prefix }) }
    }
}

/// The first address of the range that has `address` in it.
fn first(address: IpAddr, prefix: u32) -> IpAddr {
    match address {
        IpAddr::V4(v4) => IpAddr::V4((v4.to_bits() & !u32::MAX.unbounded_shr(prefix)).into()),
        IpAddr::V6(v6) => IpAddr::V6((v6.to_bits() & !u128::MAX.unbounded_shr(prefix)).into()),
    }
}

impl std::fmt::Display for Cidr {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}/{}", self.base, self.prefix)
    }
}

impl Cidr {
    /// Whether every address of `other` is in this range.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        self.prefix <= other.prefix
            && self.base.is_ipv4() == other.base.is_ipv4()
            && first(other.base, self.prefix) == self.base
    }

    pub(crate) fn contains(&self, address: IpAddr) -> bool {
        let shared = match (self.base, address.to_canonical()) {
            (IpAddr::V4(base), IpAddr::V4(address)) => (base.to_bits() ^ address.to_bits()).leading_zeros(),
            (IpAddr::V6(base), IpAddr::V6(address)) => (base.to_bits() ^ address.to_bits()).leading_zeros(),
            _ => return false,
        };
        shared >= self.prefix
    }
}

pub(crate) fn any_contains(ranges: &[Cidr], address: &str) -> bool {
    address.parse().is_ok_and(|address| ranges.iter().any(|range| range.contains(address)))
}

/// Whether traffic to this address leaves the node that sends it, and goes to one receiver.
pub(crate) fn is_routable(address: IpAddr) -> bool {
    let address = address.to_canonical();
    let link_local = match address {
        IpAddr::V4(v4) => v4.is_link_local() || v4.is_broadcast(),
        IpAddr::V6(v6) => v6.is_unicast_link_local(),
    };
    !(link_local || address.is_loopback() || address.is_unspecified() || address.is_multicast())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_contain_exactly_their_addresses() {
        for (range, address, inside) in [
            ("10.1.0.0/16", "10.1.255.255", true),
            ("10.1.0.0/16", "10.2.0.0", false),
            ("10.1.0.0/16", "::ffff:10.1.0.1", true),
            ("10.1.0.0/16", "010.1.0.1", false),
            ("0.0.0.0/0", "fd00::1", false),
            ("::/0", "::ffff:10.1.0.1", false),
            ("fd00::/8", "fd12::1", true),
            ("192.0.2.7", "192.0.2.7", true),
            ("192.0.2.7", "192.0.2.6", false),
        ] {
            assert_eq!(any_contains(&[range.parse().unwrap()], address), inside, "{address} in {range}");
        }
    }

    #[test]
    fn malformed_ranges_are_rejected() {
        for text in ["", "10.0.0.0/33", "10.0.0/8", "10.0.0.0/", "::/129", "example.com"] {
            assert_eq!(text.parse::<Cidr>(), Err(()), "{text}");
        }
    }

    #[test]
    fn node_local_addresses_are_not_routable() {
        for text in ["127.0.0.1", "::1", "::ffff:127.0.0.1", "169.254.1.1", "fe80::1", "0.0.0.0", "224.0.0.1"] {
            assert!(!is_routable(text.parse().unwrap()), "{text}");
        }
        assert!(is_routable("10.0.0.1".parse().unwrap()));
    }
}
