//! Numbers as text: their exact value, and whether a type can hold it.

use std::borrow::Cow;

use super::options::DecimalMark;

/// A double keeps any number with this many digits.
const DOUBLE_DIGITS: usize = 15;
/// More digits than this are not the printed form of a double.
const MOST_DOUBLE_DIGITS: usize = 19;

/// A finite number in plain notation, such as `-12.50` or `1.25e1`.
pub struct Number<'a> {
    text: &'a str,
    whole: &'a str,
    fraction: &'a str,
    exponent: i64,
}

impl<'a> Number<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let (whole, rest) = leading_digits(text.strip_prefix(['-', '+']).unwrap_or(text));
        let (fraction, rest) = rest.strip_prefix('.').map_or(("", rest), leading_digits);
        let exponent =
            if rest.is_empty() { 0 } else { rest.strip_prefix(['e', 'E'])?.parse::<i32>().ok()? };
        (whole.len() + fraction.len() > 0).then_some(Self {
            text,
            whole,
            fraction,
            exponent: exponent.into(),
        })
    }

    /// Whether it is written as codes and phone numbers are, in a way that its value alone would not keep.
    pub fn is_code(&self) -> bool {
        (self.whole.len() > 1 && self.whole.starts_with('0'))
            || (self.text.starts_with('+') && self.is_integer())
    }

    /// Whether it is written with no point and no exponent.
    pub fn is_integer(&self) -> bool {
        self.text.len() <= self.whole.len() + 1 && !self.text.ends_with('.') && self.fraction.is_empty()
    }

    /// How many digits it needs before the point, and how many it is given after it.
    pub fn width(&self) -> (i64, i64) {
        (self.whole.len() as i64 + self.exponent, self.fraction.len() as i64 - self.exponent)
    }

    fn digits(&self) -> impl DoubleEndedIterator<Item = u8> {
        self.whole.bytes().chain(self.fraction.bytes())
    }

    /// The digits without zeros at either end, and the power of ten of the last one.
    fn significant(&self) -> (impl Iterator<Item = u8>, i64) {
        let trailing = self.digits().rev().take_while(|&digit| digit == b'0').count();
        let digits = self.digits().take(self.whole.len() + self.fraction.len() - trailing);
        (digits.skip_while(|&digit| digit == b'0'), trailing as i64 - self.width().1)
    }

    /// The value times ten to the `scale`, if that is a whole number.
    pub fn scaled(&self, scale: i8) -> Option<i128> {
        let (mut digits, power) = self.significant();
        let value =
            digits.try_fold(0i128, |sum, digit| sum.checked_mul(10)?.checked_add((digit - b'0').into()))?;
        if value == 0 {
            return Some(0);
        }
        let value = value.checked_mul(10i128.checked_pow((power + i64::from(scale)).try_into().ok()?)?)?;
        Some(if self.text.starts_with('-') { -value } else { value })
    }

    /// Whether the nearest double gives back every digit.
    pub fn fits_double(&self) -> bool {
        if self.whole.len() + self.fraction.len() <= DOUBLE_DIGITS && self.exponent.abs() < 290 {
            return true;
        }
        let (count, Ok(double)) = (self.significant().0.count(), self.text.parse::<f64>()) else {
            return false;
        };
        let same = |printed: String| {
            Number::parse(&printed).is_some_and(|printed| {
                let ((ours, our_power), (theirs, their_power)) = (self.significant(), printed.significant());
                ours.eq(theirs) && our_power == their_power
            })
        };
        // Programs print a double in as few digits as tell it apart, or to a fixed number of them.
        count == 0
            || same(format!("{double:e}"))
            || (!self.is_integer() && count <= MOST_DOUBLE_DIGITS && same(format!("{double:.*e}", count - 1)))
    }
}

fn leading_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

/// Whether the text is NaN or an infinity.
pub fn is_not_finite(text: &str) -> bool {
    let word = text.strip_prefix(['-', '+']).unwrap_or(text);
    ["nan", "inf", "infinity"].iter().any(|name| word.eq_ignore_ascii_case(name))
}

/// Rewrites a number in plain notation. With a decimal mark, it is `None` if the groups are not of three digits.
pub fn plain(text: &str, mark: Option<DecimalMark>) -> Option<Cow<'_, str>> {
    if let Some(unsigned) = text.strip_prefix('\u{2212}').filter(|rest| !rest.starts_with('\u{2212}')) {
        return Some(format!("-{}", plain(unsigned, mark)?).into());
    }
    let (point, separator) = match mark {
        None => return Some(text.into()),
        Some(DecimalMark::Point) => ('.', ','),
        Some(DecimalMark::Comma) => (',', '.'),
    };
    let (whole, fraction) = text.split_once(point).map_or((text, None), |(whole, rest)| (whole, Some(rest)));
    let groups: Vec<_> = whole.split([separator, ' ', '\u{a0}', '\u{202f}', '\'']).collect();
    if let [first, rest @ ..] = &groups[..]
        && !rest.is_empty()
    {
        let first = first.trim_start_matches(['-', '+']);
        if !(1..=3).contains(&first.len())
            || first.starts_with('0')
            || rest.iter().any(|group| group.len() != 3)
        {
            return None;
        }
    }
    Some(
        fraction.map_or_else(|| groups.concat(), |fraction| format!("{}.{fraction}", groups.concat())).into(),
    )
}

/// Whether the text would be a number under some `--decimal-mark`.
pub fn needs_decimal_mark(text: &str) -> bool {
    let is_number = |mark| plain(text, Some(mark)).is_some_and(|text| Number::parse(&text).is_some());
    text.contains(',') && (is_number(DecimalMark::Point) || is_number(DecimalMark::Comma))
}
