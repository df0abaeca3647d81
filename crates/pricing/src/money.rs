//! An exact fixed-point amount with 18 decimal places. The currency is stored separately.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Neg, Sub, SubAssign};
use std::str::FromStr;

use rust_decimal::Decimal;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

const SCALE: usize = 18;
const ATTO_PER_UNIT: u128 = 1_000_000_000_000_000_000;
/// A sign, 21 integer digits, a decimal point and 18 fractional digits.
const MAX_TEXT_BYTES: usize = 41;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Money(i128);

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum MoneyError {
    #[error("an amount is plain decimal text, such as 12.50")]
    NotDecimal,
    #[error("an amount has at most 18 decimal places")]
    TooFine,
    #[error("the amount is too large")]
    TooLarge,
}

impl Money {
    pub const ZERO: Money = Money(0);

    /// Creates an amount from a count of 10^-18 units.
    pub const fn from_atto(atto: i128) -> Money {
        Money(atto)
    }

    pub const fn atto(self) -> i128 {
        self.0
    }

    /// Rounds half to even to a multiple of `unit`, which must be positive.
    #[must_use]
    pub fn round_to_multiple(self, unit: Money) -> Money {
        let (quotient, twice_remainder) = (self.0.div_euclid(unit.0), self.0.rem_euclid(unit.0) * 2);
        let rounds_up = twice_remainder > unit.0 || twice_remainder == unit.0 && quotient % 2 != 0;
        Money((quotient + i128::from(rounds_up)) * unit.0)
    }

    /// Appends the same text as `Display`.
    pub fn write_to(&self, output: &mut Vec<u8>) {
        output.extend_from_slice(self.format_decimal(&mut [b'0'; MAX_TEXT_BYTES]));
    }

    /// Rounds half to even at 18 decimal places. Returns `None` on overflow.
    pub(crate) fn from_decimal_rounded(amount: Decimal) -> Option<Money> {
        let amount = amount.round_dp(18);
        amount.mantissa().checked_mul(10_i128.pow(18 - amount.scale())).map(Money)
    }

    /// Writes the decimal text into `buffer`, which must be filled with `b'0'`, and returns the used slice.
    fn format_decimal<'t>(&self, buffer: &'t mut [u8; MAX_TEXT_BYTES]) -> &'t [u8] {
        const POINT_INDEX: usize = MAX_TEXT_BYTES - SCALE - 1;
        let magnitude = self.0.unsigned_abs();
        let mut digits = itoa::Buffer::new();
        let digits = match u64::try_from(magnitude) {
            Ok(small) => digits.format(small),
            Err(_) => digits.format(magnitude),
        };
        let (integer, fraction) = digits.as_bytes().split_at(digits.len().saturating_sub(SCALE));
        buffer[POINT_INDEX - integer.len()..POINT_INDEX].copy_from_slice(integer);
        buffer[POINT_INDEX] = b'.';
        buffer[MAX_TEXT_BYTES - fraction.len()..].copy_from_slice(fraction);
        let mut start = POINT_INDEX - integer.len().max(1);
        if self.0 < 0 {
            start -= 1;
            buffer[start] = b'-';
        }
        let last_nonzero = buffer[POINT_INDEX + 1..].iter().rposition(|&digit| digit != b'0');
        &buffer[start..last_nonzero.map_or(POINT_INDEX, |last| POINT_INDEX + last + 2)]
    }
}

/// Parses a number with an optional exponent. Returns `None` if it cannot be represented without rounding.
pub(crate) fn parse_exact_decimal(text: &str) -> Option<Decimal> {
    let number = match text.split_once(['e', 'E']) {
        Some((digits, _)) => Decimal::from_str_exact(digits).and_then(|_| Decimal::from_scientific(text)),
        None => Decimal::from_str_exact(text),
    };
    number.ok().map(|number| number.normalize())
}

impl fmt::Display for Money {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut buffer = [b'0'; MAX_TEXT_BYTES];
        let text = str::from_utf8(self.format_decimal(&mut buffer)).map_err(|_| fmt::Error)?;
        f.pad_integral(self.0 >= 0, "", text.trim_start_matches('-'))
    }
}

impl fmt::Debug for Money {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Money {
    type Err = MoneyError;

    fn from_str(text: &str) -> Result<Money, MoneyError> {
        let magnitude = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (integer, fraction) = magnitude.split_once('.').unwrap_or((magnitude, ""));
        if integer.len() + fraction.len() == 0 || !integer.bytes().chain(fraction.bytes()).all(|b| b.is_ascii_digit()) {
            return Err(MoneyError::NotDecimal);
        }
        let fraction = fraction.trim_end_matches('0');
        if fraction.len() > SCALE {
            return Err(MoneyError::TooFine);
        }
        let unit = fraction.bytes().fold(ATTO_PER_UNIT, |unit, _| unit / 10);
        let mut digits = integer.bytes().chain(fraction.bytes());
        digits
            .try_fold(0_u128, |sum, digit| sum.checked_mul(10)?.checked_add(u128::from(digit - b'0')))
            .and_then(|count| i128::try_from(count.checked_mul(unit)?).ok())
            .map(|atto| Money(if text.starts_with('-') { -atto } else { atto }))
            .ok_or(MoneyError::TooLarge)
    }
}

impl Serialize for Money {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Money {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Money, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

impl Add for Money {
    type Output = Money;

    fn add(self, other: Money) -> Money {
        Money(self.0 + other.0)
    }
}

impl Sub for Money {
    type Output = Money;

    fn sub(self, other: Money) -> Money {
        Money(self.0 - other.0)
    }
}

impl Neg for Money {
    type Output = Money;

    fn neg(self) -> Money {
        Money(-self.0)
    }
}

impl AddAssign for Money {
    fn add_assign(&mut self, other: Money) {
        self.0 += other.0;
    }
}

impl SubAssign for Money {
    fn sub_assign(&mut self, other: Money) {
        self.0 -= other.0;
    }
}

impl Sum for Money {
    fn sum<I: Iterator<Item = Money>>(amounts: I) -> Money {
        amounts.fold(Money::ZERO, Add::add)
    }
}
