//! What tenants call: DNS and the kubelet API. Every address that is dialled here is on loopback.

mod dns;
mod host_kubelet;
mod kubelet;
mod resolver;
mod streams;

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result};
use tests::eventually;

use crate::world::Tenant;

/// An address for one process to listen on, so that its ports are free whatever else runs.
fn own_loopback() -> Ipv4Addr {
    Ipv4Addr::new(127, fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255))
}

/// Waits for the port that a field of `status.endpoints` names.
fn endpoint(tenant: &Tenant, address: Ipv4Addr, field: &str) -> Result<SocketAddr> {
    let port = eventually(field, || tenant.declared()?["status"]["endpoints"][field].as_u64().context("it is unset"))?;
    Ok((address, port.try_into()?).into())
}
