//! rb-status, run as a process against real API servers.

mod aggregate;
mod bindings;
mod examples;
mod jobs;
mod requests;
mod scripts;
mod shards;
mod templates;
mod webhook_server;
mod webhooks;
mod world;
