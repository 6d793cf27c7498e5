//! A rate limit, as people write it.

use std::fmt;
use std::num::NonZeroU64;
use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::config::Cause;

/// Below this, one full packet takes longer than it may wait.
const RANGE: RangeInclusive<u128> = 16_000..=1_000_000_000_000;
const PREFIXES: [(&str, u64); 4] = [("g", 1_000_000_000), ("m", 1_000_000), ("k", 1000), ("", 1)];

/// Bits a second. It prints as `tc` has it, such as `40mbit`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rate(NonZeroU64);

impl Rate {
    /// The rate.
    pub fn bits_per_second(self) -> NonZeroU64 {
        self.0
    }
}

impl FromStr for Rate {
    type Err = Cause;

    /// Only units that cannot be read in two ways. `mbps` is bytes to `tc` and bits to everyone else.
    fn from_str(text: &str) -> Result<Self, Cause> {
        let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        let (number, unit) = (&text[..text.len() - unit.len()], unit.trim_start());
        let bits = times(number, bits_of(unit))
            .ok_or(Cause::Expected("a rate with its unit, such as 40mbit, 40 Mbit/s or 5MB/s"))?;
        let bits = RANGE.contains(&bits).then(|| NonZeroU64::new(bits as u64)).flatten();
        bits.map(Self).ok_or(Cause::Expected("a rate from 16kbit to 1000gbit"))
    }
}

fn bits_of(unit: &str) -> Option<u64> {
    let lower = unit.to_ascii_lowercase();
    let (prefix, bits) = match unit.strip_suffix("B/s") {
        Some(prefix) => (&lower[..prefix.len()], 8),
        None => (lower.strip_suffix("/s").unwrap_or(&lower).strip_suffix("bit")?, 1),
    };
    PREFIXES.iter().find(|(name, _)| *name == prefix).map(|(_, factor)| factor * bits)
}

/// A decimal number of units, rounded down.
fn times(number: &str, unit: Option<u64>) -> Option<u128> {
    let decimals = number.split_once('.').map_or(0, |(_, decimals)| decimals.len());
    let digits: u64 = number.replacen('.', "", 1).parse().ok()?;
    Some(u128::from(digits) * u128::from(unit?) / 10_u128.checked_pow(decimals.try_into().ok()?)?)
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bits = self.0.get();
        let whole = PREFIXES.into_iter().find(|(_, factor)| bits.is_multiple_of(*factor));
        let (prefix, factor) = whole.unwrap_or(("", 1));
        write!(f, "{}{prefix}bit", bits / factor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    #[test]
    fn bits_and_bytes_are_told_apart_and_what_is_printed_reads_back() {
        for (typed, printed, bits) in [
            ("40mbit", "40mbit", 40_000_000),
            ("40 Mbit/s", "40mbit", 40_000_000),
            ("5MB/s", "40mbit", 40_000_000),
            ("2.5Gbit", "2500mbit", 2_500_000_000),
            ("100 kB/s", "800kbit", 800_000),
            ("64001bit", "64001bit", 64_001),
        ] {
            let rate: Rate = typed.parse().unwrap();
            assert_eq!((&*rate.to_string(), rate.bits_per_second().get()), (printed, bits));
            assert_eq!(printed.parse::<Rate>().unwrap(), rate);
        }
    }

    #[test]
    fn a_bare_number_and_what_can_be_read_in_two_ways_are_refused() {
        let typed = "40;40000000;40M;40mbps;40Mb/s;5mb/s;5MB;mbit;-1mbit;1,5mbit;1.2.3mbit;0mbit;8kbit;\
                     1001gbit;99999999999999999999999gbit;1e3mbit;40éB/s;";
        for typed in typed.split(';') {
            assert!(typed.parse::<Rate>().is_err(), "{typed}");
        }
    }

    #[test]
    fn each_section_has_its_own_rate_limit() {
        let text = "[Interface]\nRateLimit = 40mbit\nAllowClassic = true\n[Peer]\nratelimit = 1MB/s\n\
                    PublicKey = AQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQE=\n";
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let config = Config::load(file.path()).unwrap();
        let rates = [config.interface.rate_limit, config.peers[0].rate_limit];
        assert_eq!(rates.map(|rate| rate.unwrap().to_string()), ["40mbit", "8mbit"]);
    }
}
