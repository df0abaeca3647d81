//! Parsing and formatting of amounts and currencies.

use meterbook_pricing::{Currency, Money, MoneyError};

#[test]
fn money_formats_as_plain_decimal_without_trailing_zeros() {
    let cases = [
        (0, "0"),
        (1, "0.000000000000000001"),
        (-5_000_000_000_000_000, "-0.005"),
        (100_000_000_000_000_000_000, "100"),
        (i128::MIN, "-170141183460469231731.687303715884105728"),
    ];
    for (atto, text) in cases {
        let mut written = Vec::new();
        Money::from_atto(atto).write_to(&mut written);
        assert_eq!((Money::from_atto(atto).to_string().as_str(), &written[..]), (text, text.as_bytes()));
    }
}

#[test]
fn money_parses_exactly_or_returns_error() {
    assert_eq!("+.50000000000000000000".parse(), Ok(Money::from_atto(500_000_000_000_000_000)));
    assert_eq!("0.0000000000000000001".parse::<Money>(), Err(MoneyError::TooFine));
    assert_eq!("1".repeat(22).parse::<Money>(), Err(MoneyError::TooLarge));
    for text in ["", "-", ".", "1e3", "1,5", " 1", "--1", "NaN"] {
        assert_eq!(text.parse::<Money>(), Err(MoneyError::NotDecimal), "{text}");
    }
}

#[test]
fn currency_parses_three_letter_codes_with_iso_minor_units() {
    let units = ["usd", "JPY", "KWD"].map(|code| code.parse::<Currency>().unwrap().minor_units());
    assert_eq!(units, [2, 0, 3]);
    assert!(["US", "€", "US1"].iter().all(|code| code.parse::<Currency>().is_err()));
}
