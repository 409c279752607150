//! The Helm charts, with Helm 3 and 4 on a real API server, and their alerts and dashboards.

mod access;
mod helm;
mod lifecycle;
mod monitoring;
mod rights;
mod shards;
mod tenant;
mod values;
