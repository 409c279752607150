//! Rules of the repository that no compiler checks, and what all four binaries promise alike.

mod binaries;
mod layout;
