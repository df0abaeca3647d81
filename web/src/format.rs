//! Display formatting of numbers and times. Amounts are rounded only for display, and never through a float.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use meterbook_pricing::{Currency, Decimal, Money};

/// Shown for a missing value.
pub(crate) const PLACEHOLDER: &str = "–";
/// The fixed-point representation of 1 in rates and ratios.
pub(crate) const FIXED_POINT_ONE: i128 = 1_000_000;
const MONEY_DECIMALS: u32 = 18;

/// `9,880`
pub(crate) fn format_count(number: u64) -> String {
    group_digits(&number.to_string())
}

/// `1 request`, `2 requests`
pub(crate) fn format_quantity(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", format_count(number), if number == 1 { "" } else { "s" })
}

/// `12.3M`
pub(crate) fn format_compact(number: u64) -> String {
    let units = [(1_000_000_000_000, "T"), (1_000_000_000, "B"), (1_000_000, "M"), (1_000, "k")];
    match units.into_iter().find(|(size, _)| number >= size - size / 20_000) {
        Some((size, unit)) => format!("{}{unit}", format_ratio(number.into(), size.into()).trim_end_matches(".0")),
        None => number.to_string(),
    }
}

/// Formats the quotient with one decimal: `12.3`.
pub(crate) fn format_ratio(numerator: i128, denominator: i128) -> String {
    if denominator == 0 {
        return PLACEHOLDER.into();
    }
    let tenths = (scale_fraction(numerator.abs(), denominator.abs(), 20) + 1) / 2;
    let sign = if tenths > 0 && (numerator < 0) != (denominator < 0) { "−" } else { "" };
    format!("{sign}{}.{}", group_digits(&(tenths / 10).to_string()), tenths % 10)
}

/// `12.3%`
pub(crate) fn format_percent(numerator: i128, denominator: i128) -> String {
    if denominator == 0 {
        PLACEHOLDER.into()
    } else {
        format_ratio(scale_fraction(numerator, denominator, 1_000_000), 10_000) + "%"
    }
}

/// Formats a discount or markup as an unrounded percentage: `12.5%`.
pub(crate) fn format_fraction(fraction: Decimal) -> String {
    format!("{}%", fraction.saturating_mul(Decimal::ONE_HUNDRED).normalize())
}

/// Formats `ms` in a single unit, rounded down: `40 s`, `5 min`, `3 h`, `2 days`.
pub(crate) fn format_duration(ms: i64) -> String {
    match ms.max(0) / 1000 {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    }
}

/// Returns `numerator * scale / denominator`, rounded towards zero, or 0 if `denominator` is 0.
pub(crate) fn scale_fraction(numerator: i128, denominator: i128, scale: i128) -> i128 {
    match numerator.checked_mul(scale) {
        Some(scaled) => scaled.checked_div(denominator),
        None => numerator.checked_div(denominator / scale),
    }
    .unwrap_or(0)
}

/// Keeps every significant digit: `$0.004616`, `$12.50`.
pub(crate) fn format_exact_money(amount: Money, currency: Currency) -> String {
    format_price(&amount.to_string(), currency)
}

/// Rounds to the currency's minor unit, or to two significant digits if that is finer: `$1,204.57`, `$0.0046`.
pub(crate) fn format_money(amount: Money, currency: Currency) -> String {
    let second_digit = amount.atto().abs().checked_ilog10().unwrap_or(0).saturating_sub(1);
    let unit = 10_i128.pow(second_digit.min(MONEY_DECIMALS - currency.minor_units()));
    format_exact_money(amount.round_to_multiple(Money::from_atto(unit)), currency)
}

/// Formats a decimal string as an unrounded amount in `currency`.
pub(crate) fn format_price(decimal: &str, currency: Currency) -> String {
    let (sign, magnitude) = decimal.strip_prefix('-').map_or(("", decimal), |digits| ("−", digits));
    let (integer, fraction) = magnitude.split_once('.').unwrap_or((magnitude, ""));
    let fraction = format!("{:0<1$}", fraction.trim_end_matches('0'), currency.minor_units() as usize);
    let point = if fraction.is_empty() { "" } else { "." };
    let symbol = match currency.as_str() {
        "USD" => "$".into(),
        "EUR" => "€".into(),
        "GBP" => "£".into(),
        code => format!("{code}\u{a0}"),
    };
    format!("{sign}{symbol}{}{point}{fraction}", group_digits(integer))
}

/// Formats the Unix time `ms` in `tz` with a `strftime` pattern.
pub(crate) fn format_time(ms: i64, tz: &TimeZone, pattern: &str) -> String {
    Timestamp::from_millisecond(ms).unwrap_or_default().to_zoned_datetime(tz.clone()).strftime(pattern).to_string()
}

fn group_digits(digits: &str) -> String {
    let mut text = String::new();
    for (index, digit) in digits.chars().enumerate() {
        if index > 0 && (digits.len() - index).is_multiple_of(3) {
            text.push(',');
        }
        text.push(digit);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn money_formatting_never_rounds_nonzero_amount_to_zero() {
        for (amount, currency, unrounded, rounded) in [
            ("0", "USD", "$0.00", "$0.00"),
            ("0.004616", "USD", "$0.004616", "$0.0046"),
            ("1204.565", "EUR", "€1,204.565", "€1,204.56"),
            ("999999.995", "USD", "$999,999.995", "$1,000,000.00"),
            ("-12.5", "GBP", "−£12.50", "−£12.50"),
            ("1500.6", "JPY", "JPY\u{a0}1,500.6", "JPY\u{a0}1,501"),
            ("0.000000000000000001", "USD", "$0.000000000000000001", "$0.000000000000000001"),
        ] {
            let (amount, currency) = (amount.parse().unwrap(), currency.parse().unwrap());
            assert_eq!(
                (&*format_exact_money(amount, currency), &*format_money(amount, currency)),
                (unrounded, rounded)
            );
        }
    }

    #[test]
    fn counts_and_percentages_round_to_nearest() {
        assert_eq!([999, 1_000, 12_350, 999_960].map(format_compact), ["999", "1k", "12.4k", "1M"]);
        let fractions = [(2, 3), (-1, 8), (0, 5), (1, 0), (i128::MAX / 2, i128::MAX)];
        assert_eq!(
            fractions.map(|(numerator, denominator)| format_percent(numerator, denominator)),
            ["66.7%", "−12.5%", "0.0%", PLACEHOLDER, "50.0%"]
        );
    }
}
