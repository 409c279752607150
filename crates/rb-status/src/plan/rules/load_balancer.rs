//! Unites the addresses of Services and Ingresses.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::members::{Members, list, text};
use super::{Fields, RuleError, set, set_list};

/// Host names come first, and an address with a mode before the same one without.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Address<'a> {
    lacks_hostname: bool,
    hostname: &'a str,
    ip: &'a str,
    lacks_mode: bool,
    mode: Option<&'a str>,
}

/// Number, protocol and error.
type PortKey<'a> = (Option<i64>, &'a str, Option<&'a str>);

pub(super) fn unite(members: &Members, status: &mut Fields) -> Result<(), RuleError> {
    let mut addresses: BTreeMap<Address, BTreeMap<PortKey, &Value>> = BTreeMap::new();
    for entry in members.values("loadBalancer").flat_map(|balancer| list(&balancer["ingress"])) {
        let (hostname, ip, mode) = (text(&entry["hostname"]), text(&entry["ip"]), entry["ipMode"].as_str());
        let address = Address { lacks_hostname: hostname.is_empty(), hostname, ip, lacks_mode: mode.is_none(), mode };
        let ports = list(&entry["ports"]).iter();
        let keyed = ports.map(|port| ((port["port"].as_i64(), text(&port["protocol"]), port["error"].as_str()), port));
        addresses.entry(address).or_default().extend(keyed);
    }
    let ingress = addresses.into_iter().map(|(address, ports)| {
        let mut entry = Fields::new();
        set(&mut entry, "hostname", Some(address.hostname).filter(|name| !name.is_empty()));
        set(&mut entry, "ip", Some(address.ip).filter(|ip| !ip.is_empty()));
        set(&mut entry, "ipMode", address.mode);
        set_list(&mut entry, "ports", ports.into_values().cloned().collect());
        Value::Object(entry)
    });
    let mut balancer = Fields::new();
    set_list(&mut balancer, "ingress", ingress.collect());
    status.insert("loadBalancer".into(), json!(balancer));
    Ok(())
}
