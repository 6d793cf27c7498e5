//! Rule 6: the list of revoked devices decides, and the database follows it.

use anyhow::{Context, Result, ensure};

use super::{LOCAL, Store};
use crate::ledger::{self, Entries};
use crate::protocol::{Id, Name, Pin, derive};

/// What `revoke` did. In each case the name gets no key from now on.
pub enum Revocation {
    Done,
    Repeated,
    /// Only the list could be written, for this reason.
    Listed(anyhow::Error),
}

/// Stands for a broker in its list, which must not give the pin away.
pub(super) fn owner(pin: &Pin) -> Id {
    let long = derive(pin, "list", &[]);
    std::array::from_fn(|i| long[i])
}

impl Store {
    /// An error means that the name is not revoked.
    pub fn revoke(&self, name: &Name) -> Result<Revocation> {
        let mut is_listed = false;
        let result = self.transaction(|| {
            let holder = self.holder(name)?;
            let holder =
                holder.with_context(|| format!("no device or invitation is named {name}"))?;
            if holder.standing == "revoked" {
                is_listed = true;
                return Ok(Revocation::Repeated);
            }
            self.ledger.add(&holder.id.unwrap_or(holder.invitation_id), name.as_str())?;
            is_listed = true;
            self.shut_out(holder.number, holder.id, "revoked")?;
            self.log(LOCAL, name.as_str(), "is revoked")?;
            Ok(Revocation::Done)
        });
        result.or_else(|error| if is_listed { Ok(Revocation::Listed(error)) } else { Err(error) })
    }

    /// Gives the database what only the list has, and the list what an older copy of it lacks.
    pub(super) fn follow_ledger(&self) -> Result<()> {
        let entries = self.read_ledger()?;
        let query = "SELECT number, name, id FROM devices WHERE (id = ?1 OR invitation_id = ?1)
                     AND standing NOT IN ('revoked', 'copied')";
        for listed in &entries.revoked {
            let found: Option<(_, String, _)> = self.find(query, [listed], |row| row.try_into())?;
            if let Some((number, name, id)) = found {
                self.shut_out(number, id, "revoked")?;
                self.log(LOCAL, &name, "is revoked, as the list of revoked devices says")?;
            }
        }
        // On a full disk these wait for the next command.
        if entries.owners.is_empty() {
            let _ = self.ledger.add_owner(&owner(&self.identity()?.1));
        }
        for (id, name, _) in self.unlisted(&entries)? {
            let _ = self.ledger.add(&id, &name);
        }
        Ok(())
    }

    /// A list that lacks a revocation of this backup's is older than it, and may lack later ones too.
    pub(super) fn check_ledger_is_newer(&self) -> Result<()> {
        let unlisted = self.unlisted(&self.read_ledger()?)?;
        // The broker marks a copy by itself, so nobody knew to save the list then.
        let missing = unlisted.iter().filter(|(.., standing)| standing == "revoked");
        let lines: Vec<_> = missing.map(|(id, name, _)| ledger::line(id, name)).collect();
        ensure!(
            lines.is_empty(),
            "{} is older than the backup; put its newest copy there. If that is lost, add these \
             lines to it, and after the restore repeat each later revocation:\n{}",
            self.ledger,
            lines.join("\n")
        );
        Ok(())
    }

    fn read_ledger(&self) -> Result<Entries> {
        let entries = self.ledger.read()?;
        ensure!(
            entries.owners.is_empty() || entries.owners.contains(&owner(&self.identity()?.1)),
            "{} is another broker's list of revoked devices; put the newest copy of this broker's there",
            self.ledger
        );
        Ok(entries)
    }

    /// The id, name and standing of each device that only the database shuts out.
    fn unlisted(&self, entries: &Entries) -> Result<Vec<(Id, String, String)>> {
        let mut query = self.db.prepare_cached(
            "SELECT id, name, standing FROM devices WHERE id IS NOT NULL AND standing NOT LIKE 'join%'",
        )?;
        let mut devices: Vec<(Id, _, _)> =
            query.query_map((), |row| row.try_into())?.collect::<Result<_, _>>()?;
        devices.retain(|(id, ..)| !entries.revoked.contains(id));
        Ok(devices)
    }
}
