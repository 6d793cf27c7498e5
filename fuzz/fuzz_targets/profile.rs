//! Any bytes as a follower's question, as its server's answer, and as a profile that was signed.
#![no_main]

use std::sync::LazyLock;

use pqwg_config::config::{Config, Options};
use pqwg_profile::{Follower, Held, Publisher};
use pqwg_proto::{MAX_ANSWER, NetworkKey, PrivateKey, Suite};

/// A server's config, and that of a member who has a second peer.
static CONFIGS: LazyLock<[Config; 2]> = LazyLock::new(|| {
    let private = [1, 2, 3].map(|byte| PrivateKey::from_bytes([byte; 32]));
    let [server, member, other] =
        private.each_ref().map(|it| it.public_key(Suite::default()).unwrap());
    let network = NetworkKey::from_bytes([4; 32]);
    let texts = [
        format!(
            "[Interface]\nPrivateKey={}\nNetworkKey={}\nAddress=10.7.0.1/24\n\
             [Peer]\nPublicKey={member}\nAllowedIPs=10.7.0.2\nRelay=true",
            *private[0].reveal(),
            *network.reveal()
        ),
        format!(
            "[Interface]\nPrivateKey={}\nFollow={}\n[Peer]\nPublicKey={server}\n\
             [Peer]\nPublicKey={other}\nAllowedIPs=192.168.0.0/16",
            *private[1].reveal(),
            network.signer().unwrap().pin()
        ),
    ];
    texts.map(|text| Config::parse_with(text, "", Options::default().refuse_key_files()).unwrap())
});

static PUBLISHER: LazyLock<Publisher> =
    LazyLock::new(|| Publisher::new("hub", &CONFIGS[0], |_| true, &[]).unwrap());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [server, own] = &*CONFIGS;
    let ask =
        |question| PUBLISHER.answer(server.peers[0].public_key.fingerprint(), question, &[0; 32]);
    assert!(ask(bytes).is_none_or(|answer| answer.len() <= MAX_ANSWER));

    // After the right public key, so that the framing and the signature are reached.
    let mut follower = Follower::new(own, None).unwrap();
    follower.question([0; 32], 0).unwrap();
    static START: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let signer = CONFIGS[0].interface.network_key.as_ref().unwrap().signer().unwrap();
        [signer.public_key(), &[0; pqwg_proto::NetworkSigner::SIGNATURE_LEN]].concat()
    });
    assert!(follower.take(&[&START, bytes].concat()).is_err() && follower.held().is_none());

    let Ok(mut held) = Held::from_bytes(bytes) else { return };
    assert_eq!(Held::from_bytes(&held.to_bytes()).ok().as_ref(), Some(&held));
    held.pin.0 = own.interface.follow.unwrap();
    let config = own.following(Some(&held));
    assert_eq!(config.interface.kill_switch, own.interface.kill_switch);
    assert!(config.peers[1].allowed_ips.starts_with(&own.peers[1].allowed_ips));
    let kept = own.peers[1].allowed_ips[0];
    for (at, peer) in config.peers.iter().enumerate() {
        for prefix in &peer.allowed_ips {
            assert!(prefix.prefix_len() >= 7 && (at == 1 || !kept.contains(prefix)), "{prefix}");
        }
    }
});
