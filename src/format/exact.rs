//! Reads numbers and times from text without rounding them.

use arrow::compute::kernels::cast_utils::string_to_datetime;
use arrow::datatypes::{DataType, TimeUnit};
use chrono::{NaiveDate, NaiveTime, Utc};

const NANOS_PER_SECOND: i64 = 1_000_000_000;

/// A decimal number of any size, such as `-12.50` or `1e-40`, borrowed from its text.
#[derive(Debug, Clone, Copy)]
pub struct Number<'a> {
    negative: bool,
    /// From the first digit that is not zero to the last, perhaps with the point among them.
    digits: &'a str,
    /// The power of ten of the last digit.
    exponent: i64,
}

impl<'a> Number<'a> {
    /// Reads an optional sign, digits with an optional point, and an optional exponent.
    pub fn parse(text: &'a str) -> Option<Self> {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let all_digits = whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
        if !all_digits || whole.len() + fraction.len() == 0 {
            return None;
        }
        let significant = mantissa.trim_end_matches(['0', '.']);
        let dropped_zeros = mantissa[significant.len()..].bytes().filter(|&byte| byte == b'0').count();
        let exponent =
            i64::from(exponent.parse::<i32>().ok()?) + dropped_zeros as i64 - fraction.len() as i64;
        let digits = significant.trim_start_matches(['0', '.']);
        let is_zero = digits.is_empty();
        Some(Self {
            negative: text.starts_with('-') && !is_zero,
            digits,
            exponent: if is_zero { 0 } else { exponent },
        })
    }

    /// How many digits lie between the leading and the trailing zeros.
    pub fn significant_digits(&self) -> usize {
        self.digits().count()
    }

    /// Its significant digits, of which it may have 38, and the power of ten of the first.
    pub fn scientific(self) -> (u128, i64) {
        let digits = self.digits().take(38).fold(0, |sum, digit| sum * 10 + u128::from(digit));
        (digits, self.exponent + self.significant_digits().max(1) as i64 - 1)
    }

    /// Whether both are the same number, however they are spelt.
    pub fn equals(&self, other: &Number) -> bool {
        (self.negative, self.exponent) == (other.negative, other.exponent) && self.digits().eq(other.digits())
    }

    /// The number times `10^scale`, if that is whole and has at most 38 digits.
    pub fn exactly(&self, scale: i8) -> Option<i128> {
        let (floor, is_exact) = self.floor(scale);
        is_exact.then_some(floor)
    }

    /// The number times `10^scale` rounded down, and whether that is exact. Beyond 38 digits it saturates.
    pub fn floor(&self, scale: i8) -> (i128, bool) {
        if self.digits.is_empty() {
            return (0, true);
        }
        let shift = self.exponent + i64::from(scale);
        let whole_digits = self.significant_digits() as i64 + shift;
        if whole_digits > 38 {
            return (if self.negative { i128::MIN } else { i128::MAX }, false);
        }
        let whole = self.digits().chain(std::iter::repeat(0)).take(whole_digits.max(0) as usize);
        let magnitude = whole.fold(0, |sum, digit| sum * 10 + i128::from(digit));
        let is_exact = shift >= 0;
        (if self.negative { -magnitude - i128::from(!is_exact) } else { magnitude }, is_exact)
    }

    fn digits(&self) -> impl Iterator<Item = u8> {
        self.digits.bytes().filter(u8::is_ascii_digit).map(|digit| digit - b'0')
    }
}

/// Nanoseconds since 1970 of an ISO 8601 date or time. One that names no zone is in UTC.
pub fn parse_time_nanos(text: &str) -> Option<i128> {
    // Arrow's parser drops any digit after the ninth.
    let fraction = text.split_once('.').map_or("", |(_, fraction)| fraction);
    if fraction.bytes().take_while(u8::is_ascii_digit).skip(9).any(|digit| digit != b'0') {
        return None;
    }
    let midnight = || Some(text.parse::<NaiveDate>().ok()?.and_time(NaiveTime::MIN).and_utc());
    // The date parser would read 24-01-02 as a day of the first century.
    let has_long_year = text.starts_with(['+', '-']);
    let time = if has_long_year { midnight()? } else { string_to_datetime(&Utc, text).ok()? };
    let nanos = i64::from(time.timestamp_subsec_nanos());
    let is_leap_second = nanos >= NANOS_PER_SECOND;
    (!is_leap_second).then(|| i128::from(time.timestamp()) * i128::from(NANOS_PER_SECOND) + i128::from(nanos))
}

/// The length of one step of a date or timestamp type.
pub fn nanos_per_tick(data_type: &DataType) -> Option<i64> {
    Some(match data_type {
        DataType::Date32 => 86_400 * NANOS_PER_SECOND,
        DataType::Timestamp(TimeUnit::Second, _) => NANOS_PER_SECOND,
        DataType::Timestamp(TimeUnit::Millisecond, _) | DataType::Date64 => 1_000_000,
        DataType::Timestamp(TimeUnit::Microsecond, _) => 1_000,
        DataType::Timestamp(TimeUnit::Nanosecond, _) => 1,
        _ => return None,
    })
}
