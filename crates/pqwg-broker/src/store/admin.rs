//! What the operator's commands do. The caller holds a transaction around those that write.

use anyhow::{Result, bail};

use super::{LOCAL, Store};
use crate::protocol::{Id, Invitation, Name, Secret};
use crate::sys;

pub struct Device {
    pub name: String,
    pub standing: String,
    /// When an open invitation expires.
    pub expires: Option<i64>,
    pub last_seen: Option<i64>,
}

pub struct LogLine {
    pub time: i64,
    pub source: String,
    pub name: String,
    pub event: String,
    /// Rule 13: how many later refusals this line stands for too.
    pub repeats: i64,
}

/// Rule 12: the device or invitation that has a name.
pub(super) struct Holder {
    pub(super) number: i64,
    pub(super) id: Option<Id>,
    pub(super) invitation_id: Id,
    pub(super) standing: String,
    expires: i64,
}

impl Store {
    pub fn invite(&self, name: &Name, valid_seconds: u32) -> Result<Invitation> {
        match self.holder(name)? {
            Some(old) if old.standing == "invited" && old.expires <= sys::now() => {
                // Or a clock that went back would open it again.
                self.shut_out(old.number, None, "revoked")?;
            }
            Some(Holder { standing, .. }) if standing != "revoked" => {
                bail!("the name {name} is taken ({standing}); revoke it first, or pick another")
            }
            _ => {}
        }
        let (pin, endpoint): (_, String) =
            self.one("SELECT pin, endpoint FROM broker", (), |row| row.try_into())?;
        let secret = Secret::new(sys::random());
        let invitation = Invitation { secret, pin, endpoint: endpoint.parse()? };
        let credentials = invitation.credentials();
        self.run(
            "INSERT INTO devices (name, standing, invitation_id, expires) VALUES (?, 'invited', ?, ?)",
            (name.as_str(), credentials.id, sys::now() + i64::from(valid_seconds)),
        )?;
        self.run(
            "INSERT INTO secrets (number, invitation_access, psk) VALUES (?, ?, ?)",
            (self.db.last_insert_rowid(), *credentials.access, *invitation.psk()),
        )?;
        self.log(LOCAL, name.as_str(), "is invited")?;
        Ok(invitation)
    }

    /// The newest holder of each name.
    pub fn list(&self) -> Result<Vec<Device>> {
        let mut query = self.db.prepare(
            "SELECT name, standing, expires, last_seen, max(number) FROM devices GROUP BY name ORDER BY name",
        )?;
        let devices = query.query_map((), |row| {
            let (name, standing, expires, last_seen): (_, String, i64, _) = row.try_into()?;
            let (standing, expires) = match &*standing {
                "invited" if expires <= sys::now() => ("expired".into(), None),
                "invited" => (standing, Some(expires)),
                _ => (standing, None),
            };
            Ok(Device { name, standing, expires, last_seen })
        })?;
        Ok(devices.collect::<Result<_, _>>()?)
    }

    /// The last `count` lines, oldest first.
    pub fn read_log(&self, name: Option<&Name>, count: u32) -> Result<Vec<LogLine>> {
        let mut query = self.db.prepare(
            "SELECT time, source, name, event, repeats FROM
             (SELECT * FROM log WHERE ?1 IS NULL OR name = ?1 ORDER BY line DESC LIMIT ?2) ORDER BY line",
        )?;
        let lines = query.query_map((name.map(Name::as_str), count), |row| {
            let (time, source, name, event, repeats) = row.try_into()?;
            Ok(LogLine { time, source, name, event, repeats })
        })?;
        Ok(lines.collect::<Result<_, _>>()?)
    }

    pub(super) fn holder(&self, name: &Name) -> Result<Option<Holder>> {
        let query = "SELECT number, id, invitation_id, standing, expires FROM devices WHERE name = ? ORDER BY number DESC";
        self.find(query, [name.as_str()], |row| {
            let (number, id, invitation_id, standing, expires) = row.try_into()?;
            Ok(Holder { number, id, invitation_id, standing, expires })
        })
    }
}
