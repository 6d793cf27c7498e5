//! The lab's own tools tell the truth.

use super::{Host, run, wire};

#[test]
fn hosts_are_apart_until_wired_and_a_capture_sees_the_wire() {
    run(&[], || {
        let (a, b) = (Host::new("east"), Host::new("west"));
        a.write("/etc/pqwg/note", "");
        assert!(!b.exists("/etc/pqwg/note") && !a.answers_soon("192.0.2.2"));

        wire(&a, "192.0.2.1/24 2001:db8::1/64", &b, "192.0.2.2/24 2001:db8::2/64");
        let mut capture = b.capture("east");
        a.ping("192.0.2.2");
        a.keep_pinging("2001:db8::2").finish();
        assert!(!a.answers_soon("192.0.2.3"));
        assert_eq!(capture.take().iter().filter(|packet| packet.protocol == 1).count(), 2);
        assert_eq!(a.transfer(&b, "192.0.2.2", 1 << 20).to_string(), "192.0.2.1");
    });
}
