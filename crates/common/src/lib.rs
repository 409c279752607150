//! The runtime that the controllers share.
pub mod quantity;
