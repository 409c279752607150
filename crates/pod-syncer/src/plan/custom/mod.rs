//! Custom resources: everything but metadata and status goes down, and status comes up.

mod body;
mod exchange;
mod rule;

pub(crate) use self::{
    body::{Body, project, status_for},
    exchange::Exchange,
    rule::{AllowedKind, Rule},
};
