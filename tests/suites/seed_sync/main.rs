//! Tests of seed-sync on real API servers.
