//! Parses one value as its column's type. A value that the type would change is refused, with the flag that
//! would settle it if there is one.

use std::str::FromStr;

use arrow::datatypes::{Date32Type, Decimal128Type, DecimalType};

use super::TextOptions;
use super::date::{Moment, needs_date_order};
use super::number::{self, Number, needs_decimal_mark};
use super::value::{Refusal, quoted};

pub const DECIMAL_MARK_HINT: &str = "give --decimal-mark point (1,234.5) or --decimal-mark comma (1.234,5)";
pub const DATE_ORDER_HINT: &str = "give --date-order dmy (day first) or --date-order mdy (month first)";

/// What programs and spreadsheets write for a missing value.
const NULL_WORDS: [&str; 8] = ["na", "n/a", "#n/a", "null", "none", "nan", "\\n", "-"];

pub fn integer<T: FromStr + TryFrom<i128>>(text: &str, options: &TextOptions) -> Result<T, Refusal> {
    if let Ok(value) = text.parse() {
        return Ok(value);
    }
    let value =
        with_number(text, options, |number| number.scaled(0).and_then(|value| value.try_into().ok()))?;
    value.ok_or_else(|| format!("{} is not a whole number of {} bits", quoted(text), 8 * size_of::<T>()))
}

/// A fraction is rounded to the nearest float, as everywhere. A whole number must stay what it is.
pub fn float<T: FromStr + Into<f64> + Copy>(text: &str, options: &TextOptions) -> Result<T, Refusal> {
    let plain = number::plain(text, options.decimal_mark);
    let Some((value, plain)) = plain.and_then(|plain| Some((plain.parse::<T>().ok()?, plain))) else {
        return Err(not_a_number(text, options));
    };
    let double: f64 = value.into();
    let overflows = double.is_infinite() && !number::is_not_finite(&plain);
    let is_rounded = |whole: i128| whole != double as i128 && double.to_string() != plain;
    if overflows || plain.parse().is_ok_and(is_rounded) {
        return Err(format!("{} does not fit a float of {} bits", quoted(text), 8 * size_of::<T>()));
    }
    Ok(value)
}

pub fn decimal(text: &str, precision: u8, scale: i8, options: &TextOptions) -> Result<i128, Refusal> {
    let value = with_number(text, options, |number| number.scaled(scale))?;
    value
        .filter(|&value| Decimal128Type::is_valid_decimal_precision(value, precision))
        .ok_or_else(|| format!("{} does not fit decimal({precision},{scale})", quoted(text)))
}

fn with_number<T>(text: &str, options: &TextOptions, read: impl Fn(Number) -> T) -> Result<T, Refusal> {
    let plain = number::plain(text, options.decimal_mark);
    plain.as_deref().and_then(Number::parse).map(read).ok_or_else(|| not_a_number(text, options))
}

fn not_a_number(text: &str, options: &TextOptions) -> Refusal {
    if options.decimal_mark.is_none() && needs_decimal_mark(text) {
        return format!("{} is not a plain number; {DECIMAL_MARK_HINT}", quoted(text));
    }
    is_not(text, "a number")
}

pub fn date(text: &str, options: &TextOptions) -> Result<i32, Refusal> {
    let moment = moment(text, "a date such as 2024-01-31", options)?;
    if moment.time.is_some_and(|time| time != 0) {
        return Err(format!("{} has a time of day, and the column holds dates", quoted(text)));
    }
    Ok(Date32Type::from_naive_date(moment.date))
}

/// Ticks of so many microseconds since 1970, in UTC if the column is `zoned` and else on the wall clock.
pub fn timestamp(text: &str, tick: i64, zoned: bool, options: &TextOptions) -> Result<i64, Refusal> {
    let moment = moment(text, "a time such as 2024-01-31T12:30:00Z", options)?;
    let time = if zoned { moment.utc(options.timezone) } else { moment.local() };
    let fault = match time {
        _ if !moment.is_whole(tick) => "has more digits of a second than the column holds",
        _ if !zoned && moment.zone.is_some() => "has a zone, and the column holds local times",
        None => "was skipped or shown twice by the clocks of its zone; write it with an offset",
        Some(time) => return Ok(time.and_utc().timestamp_micros() / tick),
    };
    Err(format!("{} {fault}", quoted(text)))
}

fn moment(text: &str, expected: &str, options: &TextOptions) -> Result<Moment, Refusal> {
    Moment::parse(text, options.date_order).ok_or_else(|| {
        if options.date_order.is_none() && needs_date_order(text) {
            format!("{} may have its day or its month first; {DATE_ORDER_HINT}", quoted(text))
        } else {
            is_not(text, expected)
        }
    })
}

pub fn boolean(text: &str) -> Result<bool, Refusal> {
    let among = |words: [&str; 5]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
    match (among(["true", "t", "yes", "y", "1"]), among(["false", "f", "no", "n", "0"])) {
        (false, false) => Err(is_not(text, "true or false")),
        (is_true, _) => Ok(is_true),
    }
}

/// Bytes in hexadecimal, as `scan` prints them.
pub fn bytes(text: &str) -> Result<Vec<u8>, Refusal> {
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    let byte = |pair: &[u8]| u8::try_from(digit(pair.first()?)? * 16 + digit(pair.get(1)?)?).ok();
    let bytes: Option<_> = text.trim().as_bytes().chunks(2).map(byte).collect();
    bytes.ok_or_else(|| is_not(text, "bytes in hexadecimal"))
}

fn is_not(text: &str, expected: &str) -> Refusal {
    format!("{} is not {expected}{}", quoted(text), null_hint(text))
}

/// The flag to add if the text looks like a missing value, or nothing.
pub fn null_hint(text: &str) -> String {
    let is_null_word = NULL_WORDS.iter().any(|word| text.eq_ignore_ascii_case(word));
    if is_null_word { format!("; if it means null, give --null '{text}'") } else { String::new() }
}
