//! Benchmarks of the real daemon, between network namespaces. `benches/run` builds and starts this.

#![cfg(target_os = "linux")]

mod access;
mod chart;
mod compare;
mod contender;
mod crowd;
mod followers;
mod ipsec;
mod lab;
mod link;
mod load;
mod memory;
mod narrow;
mod nat;
mod proxy;
mod queues;
mod release;
mod scale;
mod traffic;
mod websocket;

use clap::Parser;

#[derive(Parser)]
enum Benchmark {
    /// pqwg with 100 MayReach rules beside pqwg with none
    Access,
    /// pqwg beside wireguard-go, boringtun and gotatun
    Compare(compare::Options),
    /// One change on a server with 1,000 followers
    Followers(followers::Options),
    /// `pqwg proxy` beside onetun and wireguard-go's netstack
    Proxy(proxy::Options),
    /// Delay, loss and fairness on full links, beside wireguard-go
    Queues(queues::Options),
    /// A full tunnel through `Forward = nat`, beside the rules that 0.2.0 set up
    Nat(nat::Options),
    /// pqwg beside its last release
    Release(release::Options),
    /// pqwg on paths that drop large packets, beside an MTU set by hand
    Narrow(narrow::Options),
    /// strongSwan with a PPK from `pqwg exchange`, beside strongSwan without
    Ipsec(ipsec::Options),
    /// pqwg with thousands of peers
    Scale,
    /// pqwg over a WebSocket beside wireguard-go over UDP
    Websocket(websocket::Options),
}

/// Runs the benchmark that the command line names.
pub fn run() -> anyhow::Result<()> {
    match Benchmark::parse() {
        Benchmark::Access => access::run(),
        Benchmark::Compare(options) => compare::run(&options),
        Benchmark::Followers(options) => followers::run(&options),
        Benchmark::Proxy(options) => proxy::run(&options),
        Benchmark::Queues(options) => queues::run(&options),
        Benchmark::Nat(options) => nat::run(&options),
        Benchmark::Release(options) => release::run(&options),
        Benchmark::Narrow(options) => narrow::run(&options),
        Benchmark::Ipsec(options) => ipsec::run(&options),
        Benchmark::Scale => scale::run(),
        Benchmark::Websocket(options) => websocket::run(&options),
    }
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    (samples[(samples.len() - 1) / 2] + samples[samples.len() / 2]) / 2.0
}
