//! A server and 40 peers, from a set-up script to the rotation of its key.

use crate::guides::attach;
use crate::lab::{self, Host, assert_has};

const STAFF: usize = 39;

const SET_UP: &str = "
pqwg init --ensure vpn --endpoint 203.0.113.2
pqwg up --ensure vpn
for n in $(seq 39); do
    pqwg peer add --ensure vpn laptop$n --routes 192.168.10.0/24 -o laptop$n.conf
done
pqwg peer add --ensure vpn contractor --routes 192.168.10.0/24 \
    --may-reach 192.168.10.2:443/tcp --expires 2099-01-31 -o contractor.conf
pqwg peer remove --ensure vpn intern
";

#[test]
fn a_company_of_forty_is_set_up_twice_restricted_rotated_and_offboarded() {
    lab::run(&[], || {
        let internet = Host::new("internet");
        internet.forward();
        let server = &attach("server", &internet, "203.0.113");
        server.forward();
        let web = &attach("web", server, "192.168.10");
        assert_eq!(server.sh(SET_UP), ["changed\n"; STAFF + 3].concat() + "unchanged");
        let config = server.read("/etc/pqwg/vpn.conf");
        let again = server.sh(format!("exec 2>&1{SET_UP}"));
        assert_eq!(again, ["unchanged"; STAFF + 4].join("\n"));
        assert_eq!(server.read("/etc/pqwg/vpn.conf"), config);

        let names = (1..=STAFF).map(|n| format!("laptop{n}")).chain(["contractor".into()]);
        let join = |(n, name): (usize, String)| {
            let host = attach(&name, &internet, &format!("172.16.{n}"));
            host.configure("work", server.read(format!("{name}.conf")));
            host.sh("pqwg up --wait=30 work");
            host
        };
        let everyone: Vec<_> = names.enumerate().map(join).collect();
        let [first, staff @ .., lost, contractor] = &everyone[..] else { unreachable!() };
        assert_eq!(server.sh("pqwg health vpn --timeout 30").matches(": ok").count(), STAFF + 1);

        first.assert_opens(web, "192.168.10.2:22");
        contractor.assert_opens(web, "192.168.10.2:443");
        contractor.assert_port_blocked(web, "192.168.10.2:22");
        contractor.assert_port_blocked(server, "192.168.10.1:443");
        contractor.assert_port_blocked(first, "10.7.0.2:443");

        lost.ping("192.168.10.2");
        server.sh(format!("pqwg peer remove vpn {}", lost.name));
        lost.assert_blocked(web, "192.168.10.2");

        let pingers = [first.keep_pinging("192.168.10.2"), web.keep_pinging("10.7.0.2")];
        let old = server.sh("pqwg pubkey --config vpn");
        let new = server.sh("pqwg rotate vpn");
        let move_over = |host: &Host| {
            host.edit("work", &old, &new);
            host.sh("pqwg reload work; pqwg health work --timeout 30");
        };
        staff.iter().chain([contractor]).for_each(move_over);
        pingers.into_iter().for_each(|pinger| pinger.finish());
        assert_has(server.fails("pqwg rotate vpn --finish"), "would cut off laptop1, last seen");
        move_over(first);
        let pinger = first.keep_pinging("192.168.10.2");
        server.sh("pqwg rotate vpn --finish");
        pinger.finish();

        contractor.assert_opens(web, "192.168.10.2:443");
        server.sh("pqwg peer set vpn contractor --expires 2001-01-31");
        contractor.assert_port_blocked(web, "192.168.10.2:443");
        let (status, report) = server.exit_status("pqwg health vpn --timeout 30");
        assert_eq!((status, report.matches(": ok").count()), (1, STAFF - 1));
        assert_has(report, "contractor: FAILED: expired");
    });
}
