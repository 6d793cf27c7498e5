//! What the broker of 0.2.0 wrote.
//!
//! The archive has a broker's folder and five devices' folders. `a`, `b`, `gone` and `twin` joined,
//! and `backup` was made. Then `late` joined, `gone` and the invitation `unused` were revoked, and a
//! copy of `twin` gave itself away. The files `key` (of `a` and `b`), `list` and `log` are its output.

use crate::site::{Site, assert_has};

fn unpack() -> Site {
    let site = Site::empty();
    let archive = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/broker/written-by-0.2.0.tar.gz");
    site.sh(format!("tar -xzf '{archive}' --no-same-owner"));
    site
}

#[test]
fn its_store_and_its_devices_go_on_as_they_were() {
    let mut site = unpack();
    site.sh("cp broker/revoked before");
    site.sh("pqwg-broker list broker | cmp - list; pqwg-broker log broker | cmp - log");
    // The list gains the line of version 2, once.
    assert_eq!(
        site.sh("grep -vxFf before broker/revoked | cut -c 1-24"),
        "# From here on version 2"
    );
    assert_eq!(site.sh("head -n 3 broker/revoked"), site.sh("cat before"));

    // Or the period would be over one day.
    let database = rusqlite::Connection::open(site.path("broker/broker.db")).unwrap();
    database.execute("UPDATE broker SET period_began = unixepoch()", ()).unwrap();
    site.start();
    let at = |peer| format!("{peer} --endpoint {}", site.address);
    let key = site.sh("cat key");
    assert_eq!([site.key("a", &at("b")), site.key("b", &at("a"))], [&*key; 2]);
    assert_eq!(site.key("late", &at("a")), site.key("a", &at("late")));
    assert_has(site.refusal("gone", &at("a")), "this device is revoked");
    assert_has(site.refusal("twin", &at("a")), "this device's state was copied");
}

#[test]
fn its_backup_is_restored_with_its_list() {
    let mut site = unpack();
    site.sh(
        "mv broker lost; mkdir broker; cp lost/revoked broker; pqwg-broker restore broker backup",
    );
    site.start();
    let at = |peer| format!("{peer} --endpoint {}", site.address);
    assert_eq!(site.key("a", &at("b")), site.key("b", &at("a")));
    assert_eq!(
        ["gone", "twin", "late"].map(|name| site.standing(name)),
        ["revoked", "revoked", ""]
    );
}

#[test]
fn its_device_remembers_a_revocation_and_lets_its_last_key_lapse() {
    let mut site = unpack();
    let at = format!("--endpoint {}", site.address);
    site.sh("touch -d '23 hours ago' a/state; touch -d '25 hours ago' b/state");
    assert_has(site.fails(format!("pqwg-broker key a b {at}")), "no answer");
    assert_has(site.refusal("b", &format!("a {at}")), "the last key has lapsed");

    site.sh("cp backup broker/broker.db; : > broker/revoked");
    site.start();
    assert_has(site.refusal("a", &format!("gone {at}")), "as a/revoked remembers");
}
