//! The `zelda.io/v1alpha1` kinds. These types are the source of the CRDs and of the field reference.

pub(crate) mod marks;
#[cfg(test)]
mod reference;
mod schema;
mod service;
mod shared;
mod status;

pub(crate) use schema::crds;
pub(crate) use service::*;
pub(crate) use shared::*;
pub(crate) use status::*;

pub(crate) const GROUP: &str = "zelda.io";
pub(crate) const API_VERSION: &str = "zelda.io/v1alpha1";
