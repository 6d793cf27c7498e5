//! How far the process that handles packets is confined.

use std::fmt;

use pqwg_config::{Status, uapi};

pub(super) struct Confinement {
    /// The worker's user: a name, or a number if it has none.
    pub(super) user: String,
    /// What could not be had on this system.
    pub(super) missing: Vec<Safeguard>,
}

/// One part of the worker's confinement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Safeguard {
    /// It is not root, nor `nobody` for want of another.
    User,
    /// It can make only the system calls that it needs.
    Seccomp,
    /// It can open no file.
    Landlock,
}

impl Safeguard {
    pub(super) const ALL: &[Self] = &[Self::User, Self::Seccomp, Self::Landlock];

    /// Its name in a status, and in the log.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::User => ("own_user", "a user of its own"),
            Self::Seccomp => ("seccomp", "seccomp"),
            Self::Landlock => ("landlock", "Landlock"),
        }
    }
}

impl Confinement {
    /// The supervisor adds these to each status itself, so that the worker cannot hide a lack.
    pub(super) fn status_lines(&self) -> String {
        let mut status = Status::default();
        status.worker_user = Some(self.user.clone());
        status.worker_lacks = self.missing.iter().map(|it| it.names().0.into()).collect();
        let text: String = uapi::encode_status(&status, false).map(|it| it.to_string()).collect();
        text.split_inclusive('\n').filter(|line| line.starts_with("worker_")).collect()
    }
}

impl fmt::Display for Confinement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lacks: Vec<_> = self.missing.iter().map(|it| it.names().1).collect();
        write!(f, "as {}, without {}", self.user, lacks.join(" or "))
    }
}
