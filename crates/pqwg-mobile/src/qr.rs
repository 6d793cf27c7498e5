//! Importing a config from QR codes. The app does the scanning and the drawing.

use parking_lot::Mutex;
use pqwg_config::config::Line;
use pqwg_fleet::qr::{self, Joiner};
use zeroize::Zeroizing;

use crate::error::guard;
use crate::{PqwgError, TunnelConfig};

/// Gathers the codes that `pqwg peer add --qr` shows.
#[derive(uniffi::Object)]
pub struct QrImport(Mutex<Joiner>);

/// How far an import has come. It has no `Debug`, since a config holds secrets.
#[derive(uniffi::Record)]
pub struct QrProgress {
    /// The numbers, from 1, of the codes that are still to be scanned.
    pub missing: Vec<u32>,
    /// The config, checked, once none is missing.
    pub config: Option<String>,
}

#[uniffi::export]
impl QrImport {
    /// Starts an import. To give one up, make another.
    #[uniffi::constructor]
    pub fn new() -> Result<Self, PqwgError> {
        Ok(Self(Mutex::default()))
    }

    /// Takes a scanned code's text, in any order and however often. One code that holds a
    /// whole config is taken too. A stray code is refused, and loses none of those before it.
    pub fn add(&self, code: String) -> Result<QrProgress, PqwgError> {
        guard(|| {
            let (code, mut joiner) = (Zeroizing::new(code), self.0.lock());
            if code.lines().any(|line| matches!(Line::parse(line.as_bytes()), Ok(Line::Header(_))))
            {
                return finished(&code);
            }
            match joiner.add(&code)? {
                Some(config) => finished(str::from_utf8(&config).or(Err(qr::Error::Damaged))?),
                None => Ok(QrProgress {
                    missing: joiner.missing().filter_map(|it| it.try_into().ok()).collect(),
                    config: None,
                }),
            }
        })
    }
}

/// The texts of the codes that carry a config to another phone.
#[uniffi::export]
pub fn qr_codes(config: String) -> Result<Vec<String>, PqwgError> {
    guard(|| {
        let codes = qr::split(Zeroizing::new(config).as_bytes())?;
        Ok(codes.iter().map(|code| code.as_str().into()).collect())
    })
}

fn finished(config: &str) -> Result<QrProgress, PqwgError> {
    TunnelConfig::new(config.into(), None)?;
    Ok(QrProgress { missing: Vec::new(), config: Some(config.into()) })
}
