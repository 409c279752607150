//! seed-sync on a hub and two spokes, all real API servers.

mod clusters;
mod kubermatic;
mod rules;
mod startup;
