//! The runtime that the controllers share.
