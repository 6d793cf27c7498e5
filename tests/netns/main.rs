//! The real binaries, on hosts made of namespaces. `lab` has the tools, and says how tests run.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "helpers of tests")]

#[allow(dead_code, reason = "a toolbox")]
mod lab;

mod changes;
mod classic;
mod daemon;
mod demo;
mod dns;
mod endpoints;
mod exits;
mod exports;
mod fleet;
mod flows;
mod following;
mod forward;
mod full_tunnel;
mod guides;
#[cfg(feature = "websocket")]
mod http_proxy;
mod interop;
mod joining;
mod load;
mod names;
mod offload;
mod paths;
mod peer;
mod ppk;
mod protection;
#[cfg(feature = "proxy")]
mod proxy;
mod queues;
mod real_paths;
mod release;
mod reload;
mod status;
mod suites;
mod up_down;
#[cfg(feature = "wss")]
mod wss;
