//! Dates and times as people write them. A spelling that could mean two days is never guessed.

use arrow::array::timezone::Tz;
use arrow::compute::kernels::cast_utils::string_to_time_nanoseconds;
use chrono::{Datelike, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, TimeZone};

use super::options::DateOrder;

const UNAMBIGUOUS: [&str; 6] = ["%Y-%m-%d", "%Y/%m/%d", "%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%B %d %Y"];
/// Whoever writes dots puts the day first.
const DOTTED: [&str; 1] = ["%d.%m.%Y"];
const DAY_FIRST: [&str; 5] = ["%d/%m/%Y", "%d-%m-%Y", "%d.%m.%Y", "%d/%m/%y", "%d.%m.%y"];
const MONTH_FIRST: [&str; 4] = ["%m/%d/%Y", "%m-%d-%Y", "%m.%d.%Y", "%m/%d/%y"];

/// Longer than any date with a time and a zone's name.
const MAX_LENGTH: usize = 80;

/// A date, with the time of day and the zone if they are given.
pub struct Moment {
    pub date: NaiveDate,
    /// Nanoseconds since midnight.
    pub time: Option<i64>,
    pub zone: Option<Tz>,
}

impl Moment {
    pub fn parse(text: &str, order: Option<DateOrder>) -> Option<Self> {
        let (date, rest) = iso_date(text).or_else(|| spelled_date(text, order))?;
        if rest.is_empty() {
            return Some(Self { date, time: None, zone: None });
        }
        let (time, zone) = split_time(rest.strip_prefix(['T', 't', ' ', ','])?.trim_start());
        let zone = match zone.trim_start() {
            "" => None,
            "Z" | "z" => Some("+00:00".parse().ok()?),
            name => Some(name.parse().ok()?),
        };
        Some(Self { date, time: Some(string_to_time_nanoseconds(time).ok()?), zone })
    }

    /// Whether it is a whole number of ticks of so many microseconds.
    pub fn is_whole(&self, tick: i64) -> bool {
        self.time.is_none_or(|nanoseconds| nanoseconds % (tick * 1000) == 0)
    }

    /// The time as a clock on the wall showed it.
    pub fn local(&self) -> Option<NaiveDateTime> {
        self.date.and_time(NaiveTime::MIN).checked_add_signed(TimeDelta::nanoseconds(self.time.unwrap_or(0)))
    }

    /// The time in UTC. It is `None` if the zone's clocks skipped it, or showed it twice.
    pub fn utc(&self, default_zone: Option<Tz>) -> Option<NaiveDateTime> {
        match self.zone.or(default_zone) {
            Some(zone) => Some(zone.from_local_datetime(&self.local()?).single()?.naive_utc()),
            None => self.local(),
        }
    }
}

/// Whether the text would be a date under some `--date-order`.
pub fn needs_date_order(text: &str) -> bool {
    !text.contains('.')
        && [DateOrder::Dmy, DateOrder::Mdy].iter().any(|&order| Moment::parse(text, Some(order)).is_some())
}

/// The usual spelling, without the cost of a format string.
fn iso_date(text: &str) -> Option<(NaiveDate, &str)> {
    let (date, rest) = text.split_at_checked(10)?;
    let [_, _, _, _, b'-', _, _, b'-', _, _] = date.as_bytes() else { return None };
    let number = |digits: &str| {
        digits.bytes().all(|byte| byte.is_ascii_digit()).then(|| digits.parse::<u16>().ok())?
    };
    let (year, month, day) = (number(&date[..4])?, number(&date[5..7])?, number(&date[8..])?);
    Some((NaiveDate::from_ymd_opt(year.into(), month.into(), day.into())?, rest))
}

fn spelled_date(text: &str, order: Option<DateOrder>) -> Option<(NaiveDate, &str)> {
    if text.len() > MAX_LENGTH {
        return None;
    }
    let ordered: &[&str] = match order {
        None => &DOTTED,
        Some(DateOrder::Dmy) => &DAY_FIRST,
        Some(DateOrder::Mdy) => &MONTH_FIRST,
    };
    let mut readings = UNAMBIGUOUS
        .iter()
        .chain(ordered)
        .filter_map(|format| NaiveDate::parse_and_remainder(text, format).ok());
    // `%Y` also takes the 24 of 01/02/24 for a year.
    readings.find(|(date, _)| date.year().abs() >= 1000)
}

/// Splits `3:04:05 PM +01:00` before its zone.
fn split_time(text: &str) -> (&str, &str) {
    let clock = text.bytes().take_while(|byte| matches!(byte, b'0'..=b'9' | b':' | b'.')).count();
    let is_half = |half: &str| half.eq_ignore_ascii_case(" am") || half.eq_ignore_ascii_case(" pm");
    let has_half = text.get(clock..clock + 3).is_some_and(is_half)
        && !text.as_bytes().get(clock + 3).is_some_and(u8::is_ascii_alphabetic);
    text.split_at(if has_half { clock + 3 } else { clock })
}
