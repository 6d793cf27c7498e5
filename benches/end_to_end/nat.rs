//! What the default protection and `Forward = nat` cost a full tunnel. The same programs run beside
//! them with the lighter rules that 0.2.0 set up.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::contender::Contender;
use crate::lab::{Host, Lab, Process, wait_for};
use crate::median;
use crate::traffic::Streams;

#[derive(clap::Args)]
pub struct Options {
    /// How often each is measured
    #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u32).range(1..=1000))]
    rounds: u32,
    /// The length of each transfer
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..=60))]
    seconds: u64,
}

const MARK: u32 = 51820;

pub fn run(options: &Options) -> Result<()> {
    let mut rates = [Vec::new(), Vec::new()];
    for round in 1..=options.rounds as usize {
        // Each goes first in turn.
        for side in [round % 2, 1 - round % 2] {
            let rate = measure(side == 1, Duration::from_secs(options.seconds));
            rates[side].push(rate.context(["with the defaults", "with the old rules"][side])?);
        }
        eprintln!("round {round}: {:.2?}", rates.each_ref().map(|it| it[round - 1]));
    }
    let mut ratios: Vec<_> = rates[0].iter().zip(&rates[1]).map(|(new, old)| new / old).collect();
    ratios.sort_by(f64::total_cmp);
    let (low, high) = (ratios[ratios.len() / 4], ratios[ratios.len() - 1 - ratios.len() / 4]);
    let ([new, old], ratio) = (rates.map(median), median(ratios));
    println!("| | Defaults | The rules of 0.2.0 | Median ratio | Middle half of the rounds |");
    println!("|---|--:|--:|--:|--:|");
    println!(
        "| One TCP stream, Gbit/s | {new:.2} | {old:.2} | {ratio:.3} | {low:.2} to {high:.2} |"
    );
    Ok(())
}

/// Gbit/s from the client to a host beyond the server. The namespaces are new, so that no rule or
/// connection tracking is left from the other side.
fn measure(has_old_rules: bool, length: Duration) -> Result<f64> {
    let ((lab, server), pqwg) = (Lab::with_router()?, Contender::pqwg(""));
    let [client, target] = &lab.hosts;
    let by_hand = "Table = off\nKillSwitch = false\n";
    let [for_client, for_server] = if has_old_rules {
        [format!("{by_hand}FwMark = {MARK}\n"), by_hand.into()]
    } else {
        [String::new(), "Forward = nat\n".into()]
    };
    let everything =
        pqwg.peer_section(&server)?.replace(&format!("{}/32", server.inner()), "0.0.0.0/0");
    let _daemons = [
        up(&lab, &server, &(for_server + &pqwg.peer_section(client)?))?,
        up(&lab, client, &(for_client + &everything))?,
    ];
    if has_old_rules {
        set_up_old_client(&lab, client)?;
        set_up_old_server(&lab, &server)?;
    }
    let stream = Streams::start(client, target, &target.outer(), 1)?;
    // Only what came through the tunnel is masqueraded.
    ensure!(stream.source.to_string() == server.outer(), "the stream came from {}", stream.source);
    Ok(stream.megabits(Duration::from_millis(200), length)? / 1000.0)
}

fn up(lab: &Lab, host: &Host, rest: &str) -> Result<Process> {
    let name = host.interface();
    let is_up = lab.write(&format!("{name}.up"), "")?;
    let config = format!(
        "{}Address = {}/24\nMTU = 1420\nPostUp = rm {}\n{rest}",
        Contender::pqwg("").interface_section(host),
        host.inner(),
        is_up.display()
    );
    let file = lab.write(&format!("{name}.conf"), &config)?;
    let mut daemon = host.spawn(&format!("pqwg up -f {}", file.display()))?;
    wait_for("pqwg up", || !is_up.exists() || daemon.has_ended())?;
    ensure!(!daemon.has_ended(), "pqwg up failed");
    Ok(daemon)
}

fn set_up_old_client(lab: &Lab, host: &Host) -> Result<()> {
    let (device, address) = (host.interface(), host.inner());
    host.run(&format!("ip route add default dev {device} table {MARK}"))?;
    host.run("ip rule add priority 32764 table main suppress_prefixlength 0")?;
    host.run(&format!("ip rule add priority 32765 not fwmark {MARK} table {MARK}"))?;
    host.turn_on("ipv4/conf/all/src_valid_mark")?;
    let rules = format!(
        r#"table inet old {{
            chain guard {{
                type filter hook prerouting priority -300
                iifname != "{device}" ip daddr {address} fib saddr type != local drop
            }}
            chain restore-mark {{
                type filter hook prerouting priority -150
                meta l4proto {{ tcp, udp }} ct mark {MARK} meta mark set {MARK}
            }}
            chain save-mark {{
                type filter hook postrouting priority -150
                meta l4proto {{ tcp, udp }} meta mark {MARK} ct mark set {MARK}
            }}
        }}"#
    );
    nft(lab, host, &rules)
}

fn set_up_old_server(lab: &Lab, host: &Host) -> Result<()> {
    let (device, address) = (host.interface(), host.inner());
    host.turn_on("ipv4/ip_forward")?;
    let rules = format!(
        r#"table ip old {{
            chain out {{
                type nat hook postrouting priority 100
                ip saddr {address}/24 ip saddr != {address} oifname != "{device}" masquerade
                iifname "{device}" oifname != "{device}" masquerade
            }}
        }}"#
    );
    nft(lab, host, &rules)
}

fn nft(lab: &Lab, host: &Host, rules: &str) -> Result<()> {
    let file = lab.write("old.nft", &format!("{rules}\n"))?;
    host.run(&format!("nft -f {}", file.display())).map(drop)
}
