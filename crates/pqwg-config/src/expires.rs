//! When a peer's access ends.

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, UNIX_EPOCH};

use chrono::{DateTime, Month, NaiveDate, NaiveTime, Utc};

use crate::config::{Cause, value};
use crate::words::span;

const DAY: u64 = 24 * 3600;
const NOTICE: u64 = 7 * DAY;

/// A date, which lasts to its end in UTC, or an RFC 3339 time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Expires(When);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum When {
    Date(NaiveDate),
    Time(DateTime<Utc>),
}

impl Expires {
    /// What a file would say for `text` on the command line, which may count from now, as `30d` does.
    #[doc(hidden)]
    pub fn typed(text: &str) -> String {
        let relative = || Self::after(UNIX_EPOCH.elapsed().ok()?, text);
        relative().or(text.parse().ok()).map_or(text.into(), |end| end.to_string())
    }

    fn after(now: Duration, text: &str) -> Option<Self> {
        let end = value::span(text)? + now.as_secs();
        DateTime::from_timestamp(end.try_into().ok()?, 0).map(When::Time).map(Self)
    }

    /// The first moment without access, in Unix time.
    pub fn unix(self) -> Duration {
        let seconds = match self.0 {
            When::Date(date) => date.and_time(NaiveTime::MIN).and_utc().timestamp() + DAY as i64,
            When::Time(time) => time.timestamp(),
        };
        Duration::from_secs(seconds.try_into().unwrap_or(0))
    }

    /// "expired 2 days ago" or "expires in 3 hours", from a week before. `now` is Unix time.
    pub fn warning(self, now: Duration) -> Option<String> {
        let (end, now) = (self.unix().as_secs(), now.as_secs());
        let roughly = |seconds: u64| {
            let unit = [DAY, 3600, 60].into_iter().find(|&unit| unit <= seconds).unwrap_or(1);
            span((seconds / unit * unit).max(1))
        };
        if now >= end {
            Some(format!("expired {} ago", roughly(now - end)))
        } else {
            (end - now <= NOTICE).then(|| format!("expires in {}", roughly(end - now)))
        }
    }
}

impl FromStr for Expires {
    type Err = Cause;

    /// Only forms that cannot be read in two ways.
    fn from_str(text: &str) -> Result<Self, Cause> {
        (date(text).map(When::Date).or_else(|| time(text).map(When::Time)).map(Self))
            // A year outside 0 to 9999 prints with a sign.
            .filter(|it| it.to_string().starts_with(|c: char| c.is_ascii_digit()))
            .ok_or(Cause::Expected(
                "a date that has one meaning, such as 2027-01-31 or 31 Jan 2027; a time with its \
                 zone, such as 2027-01-31T17:00:00+01:00; or, in a command, a span such as 30d",
            ))
    }
}

/// The year is in full. Where it comes last, only one order of day and month may make sense.
fn date(text: &str) -> Option<NaiveDate> {
    let number = |part: &str, lengths: &[usize]| {
        let is_plain = lengths.contains(&part.len()) && part.bytes().all(|it| it.is_ascii_digit());
        part.parse::<u32>().ok().filter(|_| is_plain)
    };
    let read = |year: &str, month: &str, day: &str| {
        let named = month.parse().ok().map(|it: Month| it.number_from_month());
        let bare = ["st", "nd", "rd", "th"].iter().find_map(|it| day.strip_suffix(it));
        let (month, day) =
            (named.or(number(month, &[1, 2]))?, number(bare.unwrap_or(day), &[1, 2])?);
        NaiveDate::from_ymd_opt(number(year, &[4])?.try_into().ok()?, month, day)
    };
    let parts = text.split(['-', '/', '.', ',', ' ']).filter(|part| !part.is_empty());
    match *parts.take(4).collect::<Vec<_>>() {
        [all] if all.starts_with('2') => {
            read(all.get(..4)?, all.get(4..6)?, all.get(6..8).filter(|_| all.len() == 8)?)
        }
        [first, second, last] => match (read(last, first, second), read(last, second, first)) {
            (Some(one), Some(other)) if one != other => None,
            (one, other) => one.or(other).or(read(first, second, last)),
        },
        _ => None,
    }
}

/// RFC 3339, whose seconds may be left out, and whose `Z` may be ` UTC`.
fn time(text: &str) -> Option<DateTime<Utc>> {
    let text = text.replace(" UTC", "Z");
    let (start, end) = text.split_at_checked("2027-01-31T17:00".len())?;
    let seconds = if end.starts_with(':') { "" } else { ":00" };
    let time = DateTime::parse_from_rfc3339(&format!("{start}{seconds}{end}")).ok()?;
    DateTime::from_timestamp(time.timestamp(), 0)
}

impl fmt::Display for Expires {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            When::Date(date) => date.fmt(f),
            When::Time(time) => write!(f, "{}T{}Z", time.date_naive(), time.time()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The numbers are from `date -u +%s -d`.
    #[test]
    fn a_date_lasts_to_its_end_and_a_time_is_kept_in_utc() {
        for (typed, printed, unix) in [
            ("2027-01-31", "2027-01-31", 1_801_440_000),
            ("2027-01-31T17:00:00+01:00", "2027-01-31T16:00:00Z", 1_801_411_200),
            ("2027-01-31 16:00:00.9z", "2027-01-31T16:00:00Z", 1_801_411_200),
            ("2027-01-31 16:00 UTC", "2027-01-31T16:00:00Z", 1_801_411_200),
            ("1900-01-01", "1900-01-01", 0),
        ] {
            let expires: Expires = typed.parse().unwrap();
            assert_eq!((&*expires.to_string(), expires.unix().as_secs()), (printed, unix));
            assert_eq!(printed.parse::<Expires>().unwrap(), expires);
        }
    }

    #[test]
    fn a_date_with_one_meaning_is_taken_in_any_form() {
        let forms = "2027/01/31;2027.1.31;20270131;31 Jan 2027;31-JAN-2027;January 31st, 2027;\
                     2027 jan 31;31.01.2027;31. 1. 2027;1/31/2027";
        for typed in forms.split(';') {
            assert_eq!(Expires::typed(typed), "2027-01-31");
        }
        assert_eq!(Expires::typed("02/02/2027"), "2027-02-02");
    }

    #[test]
    fn a_span_counts_from_now() {
        let after = |text| Expires::after(Duration::from_secs(60), text).map(|it| it.to_string());
        assert_eq!(after("30d").unwrap(), "1970-01-31T00:01:00Z");
        assert_eq!(after("2 Weeks").unwrap(), "1970-01-15T00:01:00Z");
        assert_eq!(["3m", "30", "d", "-1d", "1.5d", "4000000000w"].map(after), [const { None }; 6]);
    }

    #[test]
    fn what_can_be_read_in_two_ways_is_refused() {
        let dates =
            "01/02/2027,01-02-2027,27-01-02,01.02.2027,31 Jan 27,2027-02-30,2027-31-01,2027-01";
        let times = "2027-01-02T17:00:00,2027-01-02 17:00,1801440000,+12027-01-02,30d,never,";
        let too_late = "9999-12-31T23:59:59-10:00";
        for typed in dates.split(',').chain(times.split(',')).chain([too_late]) {
            assert!(typed.parse::<Expires>().is_err(), "{typed}");
        }
    }

    #[test]
    fn the_warning_comes_a_week_ahead() {
        let expires: Expires = "1970-01-10".parse().unwrap();
        let at = |seconds| expires.warning(Duration::from_secs(seconds));
        assert_eq!(at(3 * DAY - 1), None);
        assert_eq!(at(3 * DAY).unwrap(), "expires in 7 days");
        assert_eq!(at(10 * DAY - 7300).unwrap(), "expires in 2 hours");
        assert_eq!(at(10 * DAY).unwrap(), "expired 1 second ago");
    }
}
