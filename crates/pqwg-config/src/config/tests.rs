use std::fs;
use std::os::unix::fs::PermissionsExt;

use pqwg_proto::{PresharedKey, Suite};

use super::*;
use crate::{MAX_PEERS, MAX_PREFIXES};

const SECRET: &str = "pqwg-secret:AQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQE=";
const BARE: &str = "AgICAgICAgICAgICAgICAgICAgICAgICAgICAgICAgI=";

fn public(seed: u8) -> PublicKey {
    PrivateKey::from_bytes([seed; 32]).public_key(Suite::default()).unwrap()
}

fn parse(text: impl AsRef<[u8]>) -> Config {
    Config::parse(text, "/etc/pqwg/wg0.conf").unwrap()
}

fn refusal(text: impl AsRef<[u8]>) -> String {
    Config::parse(text, "wg0.conf").unwrap_err().to_string()
}

fn peer_with(lines: &str) -> String {
    format!("[Peer]\nPublicKey = {}\n{lines}", public(3))
}

fn prefixes(text: &str) -> Vec<IpNet> {
    text.split(' ').map(|prefix| prefix.parse().unwrap()).collect()
}

fn sample() -> String {
    format!(
        "[Interface]\nPrivateKey = {SECRET}\nListenPort = 51820\nFwMark = 0x2a\n\
         Address = 10.7.0.1/24, fd00::1\nDNS = 10.7.0.53, corp.example\nMTU = 1380\nTable = main\n\
         PostUp = echo '#1' %i\nPostUp = a=b\nKillSwitch = true\nMetricsListen = [::1]:9586\n\n\
         [Peer]\nName = Zoë's laptop\nPublicKey = {}\nPresharedKey = {BARE}\n\
         AllowedIPs = 10.7.0.2/32, fd00::/64\nEndpoint = vpn.example.com:443\n\
         PersistentKeepalive = 25\nCheckTimestamp = false\nRekeyAfter = 300\n",
        public(3)
    )
}

#[test]
fn every_setting_is_read() {
    let Config { interface, peers, warnings, .. } = parse(sample());
    assert_eq!(warnings, []);
    let expected = InterfaceConfig {
        private_key: Some(PrivateKey::from_bytes([1; 32])),
        listen_port: Some(51820),
        fwmark: Some(42),
        addresses: prefixes("10.7.0.1/24 fd00::1/128"),
        dns: vec![[10, 7, 0, 53].into()],
        dns_search: vec!["corp.example".into()],
        mtu: Some(1380),
        table: Table::Id(254),
        post_up: vec!["echo '#1' %i".into(), "a=b".into()],
        kill_switch: KillSwitch::On,
        metrics_listen: "[::1]:9586".parse().ok(),
        ..InterfaceConfig::default()
    };
    assert_eq!(interface, expected);
    let expected = PeerConfig {
        line: 14,
        name: Some("Zoë's laptop".into()),
        psk: Some(PskSource::Key(PresharedKey::from_bytes([2; 32]))),
        endpoint: Some(EndpointSpec::Host { name: "vpn.example.com".into(), port: 443 }),
        allowed_ips: prefixes("10.7.0.2/32 fd00::/64"),
        persistent_keepalive: Some(25),
        check_timestamp: Some(false),
        rekey_after: RekeyAfter::from_secs(300),
        ..PeerConfig::blank(public(3))
    };
    assert_eq!(peers, [expected]);
}

#[test]
fn a_file_as_people_save_it_reads_as_the_clean_one() {
    let clean = sample();
    for variant in [
        clean.replace('\n', "\r\n"),
        format!("\u{feff}{}", clean.trim_end()),
        clean.replace(" = ", "="),
        clean.replace("Zoë's ", "Zoe\u{308}'s\u{a0}"),
        clean.replace(" = ", "\t=\u{a0}").replace('\n', " \n  "),
        clean.replace("[Peer]", "[ PEER ] # a note").replace("AllowedIPs", "allowed ips"),
        clean.replace("/32, fd00::/64", " / 32 fd00::/64,"),
        clean.replace("/32, fd00::/64", ",,fd00::/64 # no = sign, please"),
        clean.replace("true", "True").replace("0x2a", "42").replace(":443", " : 443"),
    ] {
        assert_eq!(parse(&variant), parse(&clean), "{variant}");
    }
    let latin1_comment = [clean.as_bytes(), b"# caf\xe9\n"].concat();
    assert_eq!(parse(latin1_comment), parse(&clean));
}

#[test]
fn scalars_take_their_last_value_and_lists_accumulate() {
    let peer = peer_with("AllowedIPs =\nAllowedIPs = ::1\nAllowedIPs = ::2, ::1\n");
    let config = parse(format!("[Interface]\nMTU=1300\n{peer}[Interface]\nMTU=1400\nFwMark=off"));
    assert_eq!((config.interface.mtu, config.interface.fwmark), (Some(1400), Some(0)));
    assert_eq!(config.peers[0].allowed_ips, prefixes("::1/128 ::2/128"));
}

#[test]
fn doubtful_lines_are_accepted_with_a_warning() {
    let second =
        format!("[Peer]\nPublicKey={}\nPublicKey={}\nAllowedIPs=10.0.0.0/8", public(4), public(5));
    let config = parse(format!("[Interface]\n{}{second}", peer_with("AllowedIPs = 10.1.2.3/8\n")));
    assert_eq!(config.peers[0].allowed_ips, prefixes("10.0.0.0/8"));
    let expected = [(4, "host bits"), (7, "[Peer] line missing"), (8, "line 2"), (1, "PrivateKey")];
    assert_eq!(config.warnings.len(), expected.len());
    for (warning, (line, words)) in config.warnings.iter().zip(expected) {
        assert!(warning.line == line && warning.message.contains(words), "{warning}");
    }
}

#[test]
fn a_line_that_replaces_another_s_value_names_both() {
    let other = SECRET.replace("AQEBAQEB", "AwMDAwMD");
    let peer = peer_with("Endpoint = a:1\nEndpoint = a:1\nEndpoint = b:1\n");
    let config = parse(format!(
        "[Interface]\nPrivateKey = {SECRET}\nPrivateKey = {BARE}\nAllowClassic = true\n{peer}\
         [Interface]\nPrivateKey = {other}\n[Peer]\nPublicKey = {}\nEndpoint = c:1",
        public(4)
    ));
    assert_eq!(
        Vec::from_iter(config.warnings.iter().map(|it| it.message.split(';').next().unwrap())),
        [
            "the Endpoint at line 9 replaces the one at line 8",
            "the PrivateKey at line 11 replaces the one at line 2"
        ]
    );
}

#[test]
fn what_wg_quick_accepts_means_the_same_here() {
    let read = |interface: &[u8], peer: &str| {
        let mut config =
            parse([b"[Interface]\n", interface, b"\n", peer_with(peer).as_bytes()].concat());
        (config.interface, config.peers.remove(0).endpoint)
    };
    let empty = b"Table =\nMTU = \nDNS =\nAddress = # none";
    assert_eq!(read(empty, ""), read(b"", ""));
    assert_eq!(read(b"Table = off\nMTU = 1300\nTable =\nMTU =", ""), read(b"", ""));
    assert_eq!(read(b"Address = 10.0.0.1/255.255.254.0", "").0.addresses, prefixes("10.0.0.1/23"));
    assert_eq!(read(b"MTU = 0x578", "").0.mtu, Some(1400));
    assert_eq!(read(b"Table = 4g_modem", "").0.table, Table::Named("4g_modem".into()));
    assert_eq!(read(b"PostUp =\nPostUp = true # caf\xe9", "").0.post_up, ["", "true"]);
    for host in ["192.0.2.1", "a.example"] {
        assert_eq!(
            read(b"", &format!("Endpoint = [{host}]:1")).1.unwrap().to_string(),
            format!("{host}:1")
        );
    }
    for (host, port) in [("fd00::1", 51820), ("fd00:1:2:3:4:5:6:7", 443)] {
        let endpoint = read(b"", &format!("Endpoint = {host}:{port}")).1.unwrap();
        assert_eq!(endpoint.to_string(), format!("[{host}]:{port}"));
    }
}

#[test]
fn errors_give_file_line_and_cause() {
    for (line, expected) in [
        ("ListenPort = 70000", "ListenPort: expected a port"),
        ("ListenPort =", "ListenPort: expected a port"),
        ("FwMark = 0x100000000", "FwMark: expected off"),
        ("Adress = 10.0.0.1", "unknown key; did you mean Address?"),
        ("Address = 10.0.0.1, 10.0.0.1/33", "Address: entry 2: expected"),
        ("Address = 010.0.0.1", "Address: entry 1: expected"),
        ("Address = 10.0.0.1/255.0.255.0", "Address: entry 1: expected"),
        ("DNS = 10.0.0.256", "DNS: entry 1: expected"),
        ("MTU = \"1400\"", "MTU: write the value without quotation marks"),
        ("Table = 0", "Table: expected"),
        ("Endpoint = a:1", "Endpoint: this key belongs under [Peer]"),
        ("[Peers]", "unknown section"),
        ("[Peer]", "this [Peer] has no PublicKey"),
        ("# old Mac\rMTU = 1400", "the line holds a control character"),
        ("M\0T\0U\0", "this is not UTF-8"),
    ] {
        let message = refusal(format!("[Interface]\n{line}\n"));
        assert!(message.starts_with(&format!("wg0.conf:2: {expected}")), "{message}");
    }
    for line in [
        "Endpoint = host",
        "Endpoint = fd00::1:443",
        "Endpoint = fd00::51820",
        "Endpoint = 10.0.0.256:1",
        "Endpoint = host:0",
        "PersistentKeepalive = 65536",
        "RekeyAfter = 29",
        "Name = a\u{202e}b",
    ] {
        assert!(refusal(peer_with(line)).starts_with("wg0.conf:3: "), "{line}");
    }
    assert!(refusal("# nothing\n").starts_with("wg0.conf: there is no [Interface]"));
}

#[test]
fn a_key_a_name_and_a_psk_source_are_had_once() {
    assert!(
        refusal(peer_with("").repeat(2)).starts_with("wg0.conf:4: PublicKey: the peer at line 1")
    );
    let twins = peer_with(&format!("Name=a\n[Peer]\nName=a\nPublicKey={}", public(4)));
    assert!(refusal(twins).starts_with("wg0.conf:5: Name: the peer at line 1"));
    let both = peer_with(&format!("PresharedKey={BARE}\nPresharedKeyCommand=true"));
    assert!(refusal(both).contains("already has PresharedKey"));
}

#[test]
fn a_config_from_a_pipe_has_no_folder_for_relative_paths() {
    for origin in ["/dev/stdin", "/dev/fd/63"] {
        let parse = |path| Config::parse(peer_with(&format!("PresharedKeyFile={path}")), origin);
        assert!(parse("a.psk").unwrap_err().to_string().contains("absolute path"));
        assert!(parse("/etc/a.psk").is_ok());
    }
}

#[test]
fn no_error_repeats_a_misplaced_secret() {
    let keys = "PrivateKey PrivateKeyFile ListenPort Address DNS Table AllowClassic Name PublicKey \
                PublicKeyFile PresharedKey PresharedKeyFile Endpoint AllowedIPs Unknown";
    let mut refused = 0;
    for secret in [SECRET, BARE, &SECRET[..40], &BARE[..30]] {
        let assignments = keys.split(' ').map(|key| format!("{key} = {secret}"));
        for line in assignments.chain([secret.into(), format!("[{secret}]"), format!("{secret}=1")])
        {
            for section in ["[Interface]\n".into(), peer_with("")] {
                if let Err(error) = Config::parse(format!("{section}{line}"), "wg0.conf") {
                    let said = format!("{error} {error:?}");
                    assert!(!said.contains("AQEBAQ") && !said.contains("AgICAg"), "{said}");
                    refused += 1;
                }
            }
        }
    }
    assert!(refused > 100);
    assert!(refusal(peer_with(&format!("PresharedKeyFile = {BARE}"))).contains("like a key"));
}

#[test]
fn classical_keys_need_permission() {
    let both = format!("[Interface]\nPrivateKey = {SECRET}\nPrivateKey = {BARE}\n");
    assert!(refusal(&both).starts_with("wg0.conf:3: PrivateKey: this is a classical"));
    let pasted = refusal(format!("[Peer]\nPublicKey = {}", public(3).fingerprint()));
    assert!(pasted.contains("fingerprint") && pasted.contains("AllowClassic = true"));

    let allowed = parse(format!("{both}AllowClassic = true")).interface;
    assert_eq!(allowed.private_key, Some(PrivateKey::from_bytes([1; 32])));
    assert_eq!(allowed.classic_private_key, Some(ClassicPrivateKey::from_bytes([2; 32])));

    let by_caller = |text: &str| {
        let config = Config::parse_with(text, "", Options::default().allow_classic(true));
        config.unwrap().to_request(Mode::Sync).allow_classic
    };
    assert_eq!((by_caller(&both), by_caller("[Interface]")), (Some(true), None));
}

#[test]
fn only_replacing_clears_what_the_file_leaves_out() {
    let config = parse(peer_with("AllowedIPs = ::1"));
    let replace = config.to_request(Mode::ReplacePeers);
    assert_eq!((replace.private_key, replace.fwmark), (Some(None), Some(0)));
    let merge = config.to_request(Mode::Merge);
    assert_eq!((merge.private_key, merge.fwmark, merge.peers[0].name.clone()), (None, None, None));
    assert!(merge.peers[0].replace_allowed_ips);
    assert_eq!(merge.peers[0].allowed_ips, [PrefixChange::Add(prefixes("::1/128")[0])]);
}

#[test]
fn key_files_are_found_from_the_config_s_folder() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    let key = public(3).to_string();
    let wrapped = format!("# laptop\r\n{}\r\n{}\r\n", &key[..76], &key[76..]);
    fs::write(at("peer.pub"), wrapped).unwrap();
    fs::write(at("own.key"), format!("\u{feff}{SECRET}\r\n")).unwrap();
    fs::set_permissions(at("own.key"), fs::Permissions::from_mode(0o644)).unwrap();
    let text =
        "[Interface]\nPrivateKeyFile=own.key\n[Peer]\nPublicKeyFile=peer.pub\nPresharedKeyFile=psk";
    fs::write(at("wg0.conf"), text).unwrap();

    let config = Config::load(at("wg0.conf")).unwrap();
    assert_eq!(config.interface.private_key, Some(PrivateKey::from_bytes([1; 32])));
    assert_eq!(config.peers[0].public_key, public(3));
    assert_eq!(config.peers[0].public_key_file, Some(at("peer.pub")));
    assert_eq!(config.peers[0].psk, Some(PskSource::File(at("psk"))));
    assert!(
        matches!(&*config.warnings, [Warning { line: 2, message, .. }] if message.contains("chmod"))
    );

    for name in ["own.key", "peer.pub"] {
        let whole = fs::read(at(name)).unwrap();
        let refusal = || Config::load(at("wg0.conf")).unwrap_err().to_string();
        fs::remove_file(at(name)).unwrap();
        assert!(
            refusal().contains(&format!("{}: cannot read", at(name).display())),
            "{}",
            refusal()
        );
        fs::write(at(name), "junk").unwrap();
        assert!(refusal().contains(&format!("{}: ", at(name).display())), "{}", refusal());
        fs::write(at(name), whole).unwrap();
    }

    let sealed = Config::load_with(at("wg0.conf"), Options::default().refuse_key_files());
    assert!(matches!(sealed.unwrap_err().cause, Cause::KeyFilesRefused));
}

#[test]
fn endless_oversized_and_silent_files_are_refused() {
    assert!(matches!(Config::load("/dev/zero").unwrap_err().cause, Cause::LineTooLong));
    let key = |path: &Path| read_secret_file::<PresharedKey>(path).unwrap_err();
    assert!(matches!(key(Path::new("/dev/zero")), Cause::FileTooLarge(MAX_LINE)));

    let folder = tempfile::tempdir().unwrap();
    let (sparse, fifo) = (folder.path().join("sparse"), folder.path().join("fifo"));
    fs::File::create(&sparse).unwrap().set_len(MAX_FILE as u64 + 1).unwrap();
    assert!(matches!(Config::load(sparse).unwrap_err().cause, Cause::FileTooLarge(MAX_FILE)));
    nix::unistd::mkfifo(&fifo, nix::sys::stat::Mode::S_IRWXU).unwrap();
    assert!(matches!(key(&fifo), Cause::Key(pqwg_proto::KeyError::Empty)));
}

#[test]
fn the_first_peer_past_the_limit_is_refused() {
    let mut text = String::from("[Interface]\nAllowClassic=true\n");
    for number in 0..=MAX_PEERS {
        let mut key = [1; 32];
        key[..8].copy_from_slice(&(number as u64).to_le_bytes());
        text += &format!("[Peer]\nPublicKey={}\n", PublicKey::classic(key));
    }
    let error = Config::parse(text, "").unwrap_err();
    assert!(matches!(error.cause, Cause::TooManyPeers));
    assert_eq!(error.line, Some(3 + 2 * MAX_PEERS));
}

#[test]
fn the_first_prefix_past_the_limit_is_refused() {
    let line = format!("AllowedIPs={}\n", "::,".repeat(MAX_PREFIXES / 4));
    let error = Config::parse(peer_with(&(line.repeat(4) + "AllowedIPs=::1")), "").unwrap_err();
    assert!(matches!(error.cause, Cause::TooManyPrefixes));
    assert_eq!(error.line, Some(7));
}

#[test]
fn a_damaged_file_is_read_or_refused_at_one_of_its_lines() {
    let mut random = fastrand::Rng::with_seed(1);
    let clean = sample().replace(&public(3).to_string(), BARE).into_bytes();
    let parse = |text: &[u8]| Config::parse_with(text, "", Options::default().allow_classic(true));
    parse(&clean).unwrap();
    let mut refused_at = std::collections::BTreeSet::new();
    let mut refusals = 0;
    for _ in 0..3000 {
        let mut text = clean.clone();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..text.len());
            let piece = random.choice(["", "/", " ", "#", "=", "\n", ",", "é", "[", ":"]).unwrap();
            text.splice(at..at + random.usize(..2), piece.bytes());
        }
        if let Err(error) = parse(&text) {
            let lines = text.split(|&byte| byte == b'\n').count();
            assert!(error.line.is_some_and(|line| (1..=lines).contains(&line)), "{error}");
            refused_at.insert(error.line);
            refusals += 1;
        }
    }
    // Damage to a comment or a hook is harmless. Most other damage is not.
    assert!((1500..3000).contains(&refusals), "{refusals} refusals");
    assert!(refused_at.len() > 10, "only {refused_at:?}");
}
