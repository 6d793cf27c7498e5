//! Chooses the worker's user.

use std::collections::BTreeSet;
use std::fs;
use std::ops::Range;

use nix::unistd::{Gid, Group, Uid, User, geteuid};

use crate::program::Error;
use crate::sys;

/// Ids that neither `useradd` nor systemd gives out, and that a container of 65,536 ids maps.
const SPARE: Range<u32> = 60_706..61_184;
/// The last resort, since any process of that user can signal the worker.
const NOBODY: u32 = 65_534;

pub(in crate::program) struct Account {
    pub(super) name: String,
    /// The user and group to become, unless the worker keeps ours.
    pub(super) ids: Option<(u32, u32)>,
    is_last_resort: bool,
}

impl Account {
    /// A user that was asked for must be had. A default one is done without if need be.
    pub(in crate::program) fn choose(wanted: Option<&String>) -> Result<Self, Error> {
        let Some(wanted) = wanted else {
            let default = || {
                let nobody = || Some(Self { is_last_resort: true, ..Self::numbered(NOBODY) });
                let choices = [|| Self::named("pqwg"), Self::spare, nobody];
                choices.into_iter().find_map(|choice| choice().filter(Self::is_within_reach))
            };
            return Ok(geteuid().is_root().then(default).flatten().unwrap_or_else(Self::ours));
        };
        let account = Self::find(wanted)?;
        if account.ids.is_some_and(|(user, _)| user == geteuid().as_raw()) {
            Ok(Self { ids: None, ..account })
        } else if account.is_within_reach() {
            Ok(account)
        } else {
            Err(Error::UnreachableUser(wanted.clone()))
        }
    }

    pub(in crate::program) fn find(wanted: &str) -> Result<Self, Error> {
        // The highest number tells the system to leave the user as it is.
        let number = wanted.parse().ok().filter(|&number| number != u32::MAX);
        let account = Self::named(wanted).or(number.map(Self::numbered));
        account.ok_or_else(|| Error::UnknownUser(wanted.into()))
    }

    pub(super) fn is_shared(&self) -> bool {
        self.is_last_resort || self.ids.map_or(geteuid().as_raw(), |(user, _)| user) == 0
    }

    /// An id that no user, group or process has. Daemons that start together look in different places.
    fn spare() -> Option<Self> {
        let running = running_users();
        let is_free = |id: &u32| {
            !running.contains(id)
                && !matches!(User::from_uid(Uid::from_raw(*id)), Ok(Some(_)))
                && !matches!(Group::from_gid(Gid::from_raw(*id)), Ok(Some(_)))
        };
        let first = std::process::id() as usize % SPARE.len();
        SPARE.cycle().skip(first).take(SPARE.len()).find(is_free).map(Self::numbered)
    }

    fn ours() -> Self {
        Self { ids: None, ..Self::numbered(geteuid().as_raw()) }
    }

    fn named(name: &str) -> Option<Self> {
        User::from_name(name).ok().flatten().map(Self::from)
    }

    fn numbered(id: u32) -> Self {
        let listed = User::from_uid(Uid::from_raw(id)).ok().flatten();
        listed.map_or_else(
            || Self { name: id.to_string(), ids: Some((id, id)), is_last_resort: false },
            Self::from,
        )
    }

    fn is_within_reach(&self) -> bool {
        self.ids.is_none_or(|(user, group)| sys::may_become(user, group))
    }
}

/// As far as there is a /proc that shows them.
fn running_users() -> BTreeSet<u32> {
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    let statuses = processes.flat_map(|process| fs::read(process.path().join("status")));
    let ids = |status: Vec<u8>| {
        let status = String::from_utf8_lossy(&status);
        let ids = status.lines().filter_map(|line| line.strip_prefix("Uid:"));
        ids.flat_map(str::split_whitespace).flat_map(str::parse).collect::<Vec<u32>>()
    };
    statuses.flat_map(ids).collect()
}

impl From<User> for Account {
    fn from(user: User) -> Self {
        Self {
            name: user.name,
            ids: Some((user.uid.as_raw(), user.gid.as_raw())),
            is_last_resort: false,
        }
    }
}
