//! What tenants call: DNS and the kubelet API. Every address that is dialled here is on loopback.

mod dns;
mod host_kubelet;
mod kubelet;
mod resolver;
mod streams;

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result};
use tests::{eventually, own_loopback};

use crate::world::Tenant;

/// Waits for the port that a field of `status.endpoints` names.
fn endpoint(tenant: &Tenant, address: Ipv4Addr, field: &str) -> Result<SocketAddr> {
    let port = eventually(field, || tenant.declared()?["status"]["endpoints"][field].as_u64().context("it is unset"))?;
    Ok((address, port.try_into()?).into())
}
