//! A config as text, one value on a line. Built against a release's library, with `KillSwitch` as
//! the `bool` that it was, this wrote each `.meaning`.

use pqwg_daemon::PskSource;
use pqwg_daemon::config::Config;

macro_rules! lines {
    ($section:expr, $($field:ident)+) => {
        [$(format!("{} = {:?}\n", stringify!($field), $section.$field)),+].concat()
    };
}

/// The same for lists and options, whose items are shown as users write them.
macro_rules! lists {
    ($section:expr, $($field:ident)+) => {
        [$({
            let items: Vec<_> = $section.$field.iter().map(ToString::to_string).collect();
            format!("{} = {items:?}\n", stringify!($field))
        }),+].concat()
    };
}

/// Every value that the release `version` knew.
pub fn meaning(config: &Config, version: &str) -> String {
    let interface = &config.interface;
    let mut text = format!(
        "private_key = {:?}\nclassic_private_key = {:?}\n",
        interface.private_key.as_ref().map(|key| key.reveal().to_string()),
        interface.classic_private_key.as_ref().map(|key| key.reveal().to_string()),
    );
    text += &lines!(interface, allow_classic listen_port fwmark metrics_listen addresses dns
        dns_search mtu table pre_up post_up pre_down post_down save_config);
    text += &format!("kill_switch = {}\n", interface.kill_switch.to_string() == "true");
    if version != "0.1.0" {
        let previous = interface.previous_private_key.as_ref().map(|key| key.reveal().to_string());
        text += &format!("previous_private_key = {previous:?}\n");
        text += &lists!(interface, cipher websocket_listen kill_switch_allow user);
    }
    for peer in &config.peers {
        let psk = peer.psk.as_ref().map(|source| match source {
            PskSource::Key(key) => key.reveal().to_string(),
            other => format!("{other:?}"),
        });
        let (key, endpoint) = (&peer.public_key, peer.endpoint.as_ref().map(ToString::to_string));
        text += &format!("\nkey = {} {}\n", key.protocol(), key.fingerprint());
        text += &format!("psk = {psk:?}\nendpoint = {endpoint:?}\n");
        text += &format!("rekey_after = {:?}\n", peer.rekey_after.map(|it| it.as_secs()));
        text += &lines!(peer, name allowed_ips persistent_keepalive check_timestamp);
        if version != "0.1.0" {
            text += &lists!(peer, fallback via relay may_reach expires);
        }
    }
    text
}
