//! The limits of docs/limits.md: bad input gets a clear refusal, within caps on memory and processor time.

mod files;
mod fuzz;
mod ports;
mod rogue;
mod servers;
mod support;
mod typed;
