//! Tests of pod-syncer on real API servers.
