//! Tests of common on real API servers.
