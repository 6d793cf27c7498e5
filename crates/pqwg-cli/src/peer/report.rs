//! What a `peer` command has done, for people and for scripts.

use anyhow::Result;
use pqwg_config::config::{Config, Key, PeerConfig};
use pqwg_fleet::{Edit, Server, own_addresses, roster};
use pqwg_proto::{IpNet, Policy, Protocol, Reach};
use serde_json::{Value, json};

use crate::output;

#[derive(clap::Args, Clone, Copy)]
pub(super) struct Report {
    /// Succeed if all is as asked already, and print "changed" or "unchanged"
    #[arg(long)]
    pub(super) ensure: bool,
    /// Print the result as one JSON object
    #[arg(long)]
    pub(super) json: bool,
}

pub(super) struct Outcome {
    /// For people, if anything changed.
    pub(super) lines: Vec<String>,
    /// For `--json`, or `None` once a client's config has taken standard output.
    pub(super) result: Option<Value>,
}

impl Report {
    pub(super) fn tell(self, outcome: Outcome, has_changed: bool) -> Result<()> {
        if has_changed || !self.ensure {
            outcome.lines.iter().for_each(output::note);
        }
        let word = if has_changed { "changed" } else { "unchanged" };
        match outcome.result {
            Some(mut result) if self.json => {
                result["changed"] = has_changed.into();
                output::line(format_args!("{result:#}"))?;
            }
            Some(_) if self.ensure => output::line(word)?,
            None if self.ensure && !self.json => output::note(word),
            _ => {}
        }
        Ok(())
    }
}

impl Outcome {
    /// Of an edit that leaves a peer, and perhaps `issues` its config.
    pub(super) fn of(server: &Server, edit: &Edit, issues: bool) -> Self {
        let Some(new) = &edit.new else { return Self { lines: Vec::new(), result: None } };
        let next = new.successor().filter(|_| edit.changed.contains(&Key::NextPublicKey));
        let subject = next.as_ref().unwrap_or(new);
        let mut result = describe(edit.config(), new);
        result["fingerprint"] = subject.public_key.fingerprint().to_string().into();
        result["suite"] = subject.public_key.protocol().name().into();
        result["changed"] = edit.changes_file().into();

        let addresses =
            output::join(own_addresses(edit.config(), new).iter().map(IpNet::addr), ", ");
        let kind = match subject.public_key.protocol() {
            Protocol::Classic => "classical, not post-quantum",
            protocol => protocol.name(),
        };
        let (name, path) = (new.label(), server.file.path().display());
        let peer = format!("{name} ({addresses}; {kind})");
        let mut lines = vec![match edit.old {
            None => format!("Added {peer} to {path}."),
            Some(_) if next.is_some() => format!(
                "Upgraded {peer} in {path}. Its old key works until the new one connects; on the \
                 device, `pqwg migrate OLD --keys NEW` keeps that config's own settings."
            ),
            Some(old) if old.public_key != new.public_key => format!(
                "Gave {peer} new keys in {path}. Its old config no longer connects; on the device, \
                 `pqwg migrate OLD --keys NEW --in-place` keeps what was added to that."
            ),
            Some(_) if issues => format!("{peer} keeps its keys."),
            Some(_) if edit.changed.is_empty() => format!("Updated {name}."),
            Some(_) => format!("Changed the {} of {name}.", output::join(&edit.changed, ", ")),
        }];
        let policy = Policy::new(&edit.config().interface.groups);
        let rules = policy.may_reach(&new.may_reach, &new.groups);
        if edit.changed.contains(&Key::Groups)
            && rules.is_some_and(|it| it.entries() == [Reach::NONE])
        {
            lines.push(
                "It may reach nothing, until it is given --may-reach or a group with rules.".into(),
            );
        }
        if new.is_exit && edit.old.is_none_or(|old| !old.is_exit) {
            lines.push("It serves as an exit once its own config has `Forward = nat`.".into());
        }
        let is_the_client_s = |key: &Key| {
            matches!(key, Key::AllowedIPs | Key::Relay | Key::Groups)
                || key.to_string().starts_with("Client")
        };
        if !issues && edit.changed.iter().any(is_the_client_s) && !server.is_followed_by(new) {
            let how = "`pqwg peer reissue --keep-key` prints it";
            lines.push(format!("Its own config may need the change too: {how}."));
        }
        if !issues
            && !edit.changed.is_empty()
            && edit.old.into_iter().chain([new]).any(roster::is_member)
        {
            lines.extend(server.roster_reminder());
        }
        Self { lines, result: Some(result) }
    }

    pub(super) fn of_removal(server: &Server, edit: &Edit, wanted: &str) -> Self {
        let Some(old) = edit.old else {
            let result = json!({
                "name": edit.unlisted.map_or(Some(wanted), |peer| peer.name.as_deref()),
                "fingerprint": edit.unlisted.map(|peer| peer.fingerprint.to_string()),
            });
            let line = match edit.is_of_invitation {
                true => format!("Withdrew the invitation of {wanted}."),
                false => {
                    format!("Removed {wanted} from {}; the file did not have it.", server.name)
                }
            };
            return Self { lines: vec![line], result: Some(result) };
        };
        let mut lines =
            vec![format!("Removed {} from {}.", old.label(), server.file.path().display())];
        if roster::is_member(old) {
            lines.extend(
                server
                    .roster_reminder()
                    .map(|it| format!("Other members may still let it in. {it}")),
            );
        }
        Self { lines, result: Some(describe(server.config(), old)) }
    }
}

fn describe(config: &Config, peer: &PeerConfig) -> Value {
    json!({
        "name": peer.name,
        "fingerprint": peer.public_key.fingerprint().to_string(),
        "suite": peer.public_key.protocol().name(),
        "addresses": own_addresses(config, peer).iter().map(|it| it.addr().to_string()).collect::<Value>(),
        "allowed_ips": peer.allowed_ips.iter().map(ToString::to_string).collect::<Value>(),
    })
}
