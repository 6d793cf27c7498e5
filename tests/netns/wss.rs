//! `wss` to a web server with a certificate that its admin made.

use crate::lab::{self, Tunnel, eventually};

/// Like a CDN, it refuses a request that names no program.
const NGINX: &str = "
user root; pid /run/nginx.pid; error_log stderr; daemon off; master_process off; events {}
http {
    access_log off;
    server {
        listen 443 ssl; ssl_certificate /run/site.pem; ssl_certificate_key /run/site.key;
        location / {
            if ($http_user_agent = '') { return 403; }
            proxy_pass http://127.0.0.1:8080; proxy_http_version 1.1;
            proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection upgrade;
        }
    }
}";

#[test]
#[ignore = "needs nginx and openssl"]
fn a_self_signed_certificate_counts_if_it_is_trusted_current_and_for_that_name() {
    lab::run(&["root", "nginx", "openssl", "faketime", "ss"], || {
        let Tunnel { server, client, .. } = &Tunnel::default();
        server.add_to_interface("WebSocketListen = 127.0.0.1:8080");
        server.sh(
            "pqwg up wg0; mount -t tmpfs none /var/log/nginx; mount -t tmpfs none /var/lib/nginx",
        );
        server.write("/run/nginx.conf", NGINX);
        client.write("/etc/hosts", "192.0.2.1 vpn.example\n");
        client.edit(
            "wg0",
            "Endpoint = 192.0.2.1:51820",
            "Fallback = wss://vpn.example/\nPersistentKeepalive = 1",
        );

        let new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes \
                   -subj /CN=vpn.example -keyout /run/site.key -out /run/site.pem";
        let named = format!("{new} -addext subjectAltName=DNS:vpn.example");
        let trusted = "cp /run/site.pem /run/root.pem";
        for (script, warning) in [
            (format!("{named}; {trusted}"), None),
            (format!("{named} -addext basicConstraints=CA:FALSE; {trusted}"), None),
            (format!("{named}; {trusted}; {named}"), Some("put that very one in SSL_CERT_FILE")),
            (format!("faketime -f -40d {named}; {trusted}"), Some("expired")),
            (
                format!("{new} -addext subjectAltName=DNS:other; {trusted}"),
                Some("not valid for name"),
            ),
            (format!("{new}; {trusted}"), Some("-addext subjectAltName=DNS:HOST")),
        ] {
            server.sh(&script);
            let nginx = server.spawn("exec nginx -c /run/nginx.conf");
            eventually("nginx listens", || !server.sh("ss -Hlnt sport 443").is_empty());
            client.write("/run/root.pem", server.read("/run/root.pem"));
            client.sh("SSL_CERT_FILE=/run/root.pem pqwg up wg0");
            eventually(&script, || match warning {
                None => client.peer("wg0").session.is_some(),
                Some(warning) => client.sh("pqwg show").contains(warning),
            });
            client.sh("pqwg down wg0");
            drop(nginx);
        }
    });
}
