//! Every decision, as pure functions: no client, no clock and no randomness.

pub(crate) mod api_address;
pub(crate) mod breaker;
pub(crate) mod budget;
pub(crate) mod caller;
pub(crate) mod cidr;
pub(crate) mod config;
pub(crate) mod credentials;
pub(crate) mod custom;
pub(crate) mod dns;
pub(crate) mod event;
#[cfg(test)]
mod fuzz;
pub(crate) mod health;
pub(crate) mod ingress;
pub(crate) mod k3k;
pub(crate) mod kubelet;
pub(crate) mod labels;
pub(crate) mod marks;
pub(crate) mod merge;
pub(crate) mod metadata;
pub(crate) mod network;
pub(crate) mod node;
pub(crate) mod object;
pub(crate) mod pod;
pub(crate) mod ports;
pub(crate) mod refusal;
pub(crate) mod seniority;
pub(crate) mod service;
pub(crate) mod serving;
pub(crate) mod settings;
pub(crate) mod slice;
pub(crate) mod spec_file;
pub(crate) mod storage;
pub(crate) mod table;
#[cfg(test)]
pub(crate) mod testing;
