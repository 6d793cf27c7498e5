//! A revocation holds through restores, outages and full disks.

use std::fs::{self, File};

use crate::relay::{ASKING, lose_last};
use crate::site::{Site, assert_has};

/// Moves the last answer for a peer by so many hours.
fn shift_lease(site: &Site, device: &str, peer: &str, hours: i64) {
    let path = site.path(&format!("{device}/lease-{peer}"));
    let mut bytes = fs::read(&path).unwrap();
    let time = i64::from_le_bytes(bytes[1..9].try_into().unwrap()) + 3600 * hours;
    bytes[1..9].copy_from_slice(&time.to_le_bytes());
    fs::write(path, bytes).unwrap();
}

#[test]
fn a_backup_is_restored_only_beside_its_own_broker_s_newest_list() {
    let mut site = Site::new("", &["a", "b", "c"]);
    site.sh(
        "cp broker/revoked oldest; pqwg-broker revoke broker c; pqwg-broker backup broker backup",
    );
    site.sh("pqwg-broker revoke broker b");
    site.kill();
    let restore = "pqwg-broker restore broker backup";
    site.sh("mv broker lost; pqwg-broker init broker --endpoint a:1");
    assert_has(site.fails(restore), "it is of another broker");
    site.sh("rm broker/broker.db");
    assert_has(site.fails(restore), "broker/revoked is another broker's list");
    let by_hand = "cp backup broker/broker.db; pqwg-broker list broker";
    assert_has(site.fails(by_hand), "broker/revoked is another broker's list");
    site.sh("rm broker/broker.db");
    for stale in ["oldest", "/dev/null"] {
        let error = site.fails(format!("cp {stale} broker/revoked; {restore}"));
        assert_has(error.clone(), "is older than the backup");
        assert!(error.ends_with(&site.sh("grep ' c$' lost/revoked")), "{error}");
    }
    assert_eq!(site.sh("ls broker"), "revoked");
    site.sh(format!("cp lost/revoked broker; {restore}"));
    assert_eq!(["a", "b", "c"].map(|name| site.standing(name)), ["joined", "revoked", "revoked"]);
}

#[test]
fn a_restore_loses_nothing_of_the_broker_that_is_there() {
    let mut site = Site::new("", &["a", "b"]);
    site.sh(
        "pqwg-broker backup broker backup; cp broker/revoked oldest; pqwg-broker revoke broker b",
    );
    site.join("late");
    site.kill();
    site.sh("pqwg-broker init other --endpoint a:1; pqwg-broker backup other foreign");
    let before = site.sh("pqwg-broker list broker; cat broker/revoked; ls broker");
    assert_has(site.fails("pqwg-broker restore broker foreign"), "it is of another broker");
    assert_eq!(site.sh("pqwg-broker list broker; cat broker/revoked; ls broker"), before);

    let said = site.sh("cp oldest broker/revoked; pqwg-broker restore broker backup 2>&1");
    assert_has(said, "the replaced database is broker/broker.db.replaced-1");
    assert_eq!([site.standing("b"), site.standing("late")], ["revoked", ""]);

    site.sh("echo junk > broker/broker.db");
    assert_has(site.fails("pqwg-broker restore broker foreign"), "another broker's list");
    site.sh("pqwg-broker restore broker broker/broker.db.replaced-1");
    assert_eq!(site.sh("cat broker/broker.db.replaced-2"), "junk");
    site.start();
    assert_eq!(site.key("late", "a"), site.key("a", "late"));
}

#[test]
fn revoke_on_a_full_disk_says_what_is_true() {
    let site = Site::new("", &["a", "b", "c"]);
    site.invite("open");
    // In blocks of 512 bytes. One is enough for the list, and not for the database.
    let limited =
        |blocks, command| format!("trap '' XFSZ; ulimit -f {blocks}; pqwg-broker {command}");
    assert_has(site.fails(limited(0, "revoke broker b")), "cannot revoke b");
    site.key("b", "a");

    for _ in 0..2 {
        let (output, errors, is_success) = site.try_sh(limited(1, "revoke broker b"));
        assert!(is_success && output == "b is revoked", "{errors}");
        assert_has(errors, "only the list of revoked devices was written");
    }
    assert_eq!(site.sh(limited(1, "list broker | grep -c revoked")), "1");
    site.sh(limited(1, "revoke broker open"));
    // No command has brought the database up to date. The running broker reads the list itself.
    assert_has(site.refusal("b", "a"), "this device is revoked");
    assert_has(site.fails("pqwg-broker join open < open.txt"), "was revoked");

    assert_has(site.sh("pqwg-broker revoke broker c 2>&1 >/dev/full"), "c is revoked");
    assert_has(site.fails("pqwg-broker invite broker d >/dev/full"), "the invitation is lost");
}

#[test]
fn the_last_key_lapses_after_a_day_without_an_answer_for_that_peer() {
    let mut site = Site::new("", &["a", "b", "c"]);
    let key = site.key("a", "b");
    shift_lease(&site, "a", "b", -23);
    // Neither another peer's key nor a request without a reply renews it.
    site.key("a", "c");
    let (address, relay) = lose_last(site.address, ASKING);
    site.fails(format!("pqwg-broker key a b --endpoint {address}"));
    relay.join().unwrap();
    site.kill();
    assert_has(site.fails("pqwg-broker key a b"), "no answer");
    assert_has(site.refusal("a", "b --lapse 22h"), "the last key has lapsed");
    shift_lease(&site, "a", "b", -2);
    assert_has(site.refusal("a", "b"), "none has come for 1day: no answer from the broker at");
    site.fails("pqwg-broker key a b --lapse 2d");

    // The clock went back.
    site.fails("pqwg-broker key a c");
    shift_lease(&site, "a", "c", 25);
    site.refusal("a", "c");

    site.start();
    assert_eq!(site.key("a", "b"), key);
    site.kill();
    site.fails("pqwg-broker key a b");
}

#[test]
fn a_key_lapses_also_while_the_command_cannot_get_its_turn() {
    let site = Site::new("", &["a", "b"]);
    site.key("a", "b");
    shift_lease(&site, "a", "b", -25);
    let turn = File::open(site.path("a")).unwrap();
    turn.lock().unwrap();
    assert_has(site.refusal("a", "b"), "the last key has lapsed");
}

#[test]
fn a_peer_is_refused_once_when_a_name_has_passed_on_unseen() {
    let site = Site::new("", &["a", "b"]);
    site.key("a", "b");
    site.sh("pqwg-broker revoke broker b; rm -r b");
    site.join("b");
    assert_has(site.refusal("a", "b"), "the name has passed to another device");
    assert_eq!(site.key("a", "b"), site.key("b", "a"));
}
