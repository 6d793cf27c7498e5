//! What `MayReach` costs, in interleaved rounds.

use anyhow::Result;

use crate::contender::Contender;
use crate::lab::Lab;
use crate::{load, median, scale};

const ROUNDS: usize = 9;
const SECONDS: u32 = 3;

pub fn run() -> Result<()> {
    let lab = Lab::new()?;
    // Only the last of the 100 rules lets the traffic through.
    let misses: String = (1..100).map(|port| format!("MayReach = 10.7.0.2:{port}/tcp\n")).collect();
    // The same through a group, and each miss costs a look at the members.
    let misses_by_group: String = (1..100).map(|group| format!("MayReach = @g{group}\n")).collect();
    let crowd = scale::peers_in_groups(&scale::keys()?)?;
    let grouped =
        format!("Groups = own\n[Group]\nName = own\n{misses_by_group}MayReach = 10.7.0.2\n{crowd}");
    let configs = [String::new(), misses + "MayReach = 10.7.0.2\n", grouped];
    let mut samples = [Vec::new(), Vec::new(), Vec::new()];
    for round in 0..ROUNDS {
        for side in (round..round + configs.len()).map(|turn| turn % configs.len()) {
            let _daemons = Contender::pqwg("").connect(&lab, &configs[side])?;
            let tcp = load::one_tcp_stream(&lab, SECONDS)?.gigabits_per_second();
            samples[side].push([tcp, load::small_packet_rate(&lab, 1)?]);
        }
    }
    println!("| | No rules | 100 rules | Ratio | 100 of a group, among 10,000 peers | Ratio |");
    println!("|---|--:|--:|--:|--:|--:|");
    for (row, title) in
        ["One TCP stream, Gbit/s", "64-byte UDP, thousand packets/s"].iter().enumerate()
    {
        let [open, limited, grouped] =
            samples.each_ref().map(|all| median(all.iter().map(|it| it[row]).collect()));
        let [one, other] = [limited, grouped].map(|it| format!("{it:.2} | {:.2}", it / open));
        println!("| {title} | {open:.2} | {one} | {other} |");
    }
    Ok(())
}
