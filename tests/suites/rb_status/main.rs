//! Tests of rb-status on real API servers.
