//! Tests of zservice on real API servers.
