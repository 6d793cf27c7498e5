//! Handing a client's config over: as a file, as text, in JSON or as QR codes.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use pqwg_config::config::SecretBuffer;
use pqwg_fleet::{Edit, qr};
use qrcode::render::unicode::Dense1x2;
use qrcode::{EcLevel, QrCode};
use zeroize::Zeroizing;

use super::report::Outcome;
use crate::output;
use crate::target::{Target, require_folder};

const LARGEST_ON_A_TERMINAL: usize = 64 << 10;
const BLACK_ON_WHITE: &str = "\x1b[30;107m";
const PLAIN: &str = "\x1b[0m";

#[derive(clap::Args)]
pub(super) struct Delivery {
    /// Write the client's config to this new file, mode 0600, instead of standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Show the client's config as a QR code, or as several if it is post-quantum
    #[arg(long, conflicts_with_all = ["public_key", "json"])]
    qr: bool,
}

impl Delivery {
    pub(super) fn deliver(
        &self,
        edit: &mut Edit,
        as_json: bool,
        outcome: &mut Outcome,
    ) -> Result<()> {
        let file = self.output.as_deref();
        file.map(require_folder).transpose()?;
        let client = edit.client_config(pqwg_host::upstream_resolvers, file)?;
        let (text, protocol) = (&client.text, client.public_key.protocol());
        ensure!(!self.qr || client.has_private_key, "--qr is for a client with a new key");
        ensure!(
            !self.qr || client.public_key.to_string().len() < qr::MAX_CONFIG,
            "this suite's key does not fit in QR codes; give --output FILE instead"
        );
        ensure!(
            file.is_some() || text.len() <= LARGEST_ON_A_TERMINAL || !io::stdout().is_terminal(),
            "a {protocol} config is too large for a terminal; give --output FILE"
        );

        let (lines, mut result) = (&mut outcome.lines, outcome.result.take().unwrap_or_default());
        if let Some(path) = file {
            edit.files.create(path, text)?;
            let how = match client.has_secret {
                true => "it holds secrets, so move it there securely",
                false => "it holds no secret",
            };
            lines.push(format!("The client's config is {}; {how}.", path.display()));
            let as_target = Path::new(".").join(path).to_string_lossy().parse::<Target>();
            lines.extend(as_target.err().map(|error| format!("Rename it before `up`: {error}.")));
            result["config_file"] = path.to_string_lossy().into();
        }
        lines.extend(client.steps);
        if self.qr && protocol.is_post_quantum() {
            qr::split(text)?.iter().try_for_each(|part| print_qr_code(part.as_bytes()))?;
            lines.push("Scan every code, in any order, with pqwg's app. The WireGuard apps cannot read them.".into());
        } else if self.qr {
            print_qr_code(text)?;
        } else if file.is_some() {
            outcome.result = Some(result);
        } else if as_json {
            result["config"] = str::from_utf8(text)?.into();
            output::print_secret(format!("{result:#}\n").as_bytes())?;
        } else {
            output::print_secret(text)?;
        }
        Ok(())
    }
}

/// Sets both colours, so that the code scans on a dark terminal as on a light one.
pub(super) fn print_qr_code(config: &[u8]) -> Result<()> {
    let code = QrCode::with_error_correction_level(config, EcLevel::L)
        .ok()
        .context("the config does not fit in a QR code; give --output FILE instead")?;
    let image = Zeroizing::new(code.render::<Dense1x2>().build());
    let mut out = SecretBuffer::default();
    for row in image.lines() {
        writeln!(out, "{BLACK_ON_WHITE}{row}{PLAIN}");
    }
    output::print_secret(&out)
}
