//! Files that the releases wrote. tests/netns/release.rs runs their binaries against today's.
#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers of tests")]

mod files;
