//! Rounds a statement's total once, to the currency's minor unit, and allocates it to the lines.

use meterbook_pricing::{Currency, Money};

fn get_minor_unit_atto(currency: Currency) -> i128 {
    10_i128.pow(18 - currency.minor_units())
}

/// Rounds half to even.
pub(super) fn round_to_minor_unit(amount: Money, currency: Currency) -> Money {
    amount.round_to_multiple(Money::from_atto(get_minor_unit_atto(currency)))
}

/// Rounds each of `exact` by the largest remainder method, so that the results add up to the rounded sum.
pub(super) fn allocate_rounded_total(exact: &[Money], currency: Currency) -> Vec<Money> {
    let unit = get_minor_unit_atto(currency);
    let get_remainder = |index: usize| exact[index].atto().rem_euclid(unit);
    let mut shares: Vec<Money> =
        (0..exact.len()).map(|index| exact[index] - Money::from_atto(get_remainder(index))).collect();
    let missing = round_to_minor_unit(exact.iter().copied().sum(), currency) - shares.iter().copied().sum();
    let mut order: Vec<usize> = (0..exact.len()).collect();
    order.sort_by_key(|index| -get_remainder(*index));
    for (index, _) in order.into_iter().zip(0..missing.atto() / unit) {
        shares[index] += Money::from_atto(unit);
    }
    shares
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn round_to_minor_unit_rounds_half_to_even() {
        for (exact, currency, expected) in [
            ("0.125", "USD", "0.12"),
            ("0.135", "USD", "0.14"),
            ("0.125000000000000001", "USD", "0.13"),
            ("-0.125", "USD", "-0.12"),
            ("-0.135", "USD", "-0.14"),
            ("-0.004", "EUR", "0"),
            ("1234.51", "JPY", "1235"),
            ("1.23456", "KWD", "1.235"),
        ] {
            assert_eq!(round_to_minor_unit(exact.parse().unwrap(), currency.parse().unwrap()).to_string(), expected);
        }
    }

    #[test]
    fn allocate_rounded_total_rounds_up_the_largest_remainders() {
        for (exact, expected) in [
            (["0.003", "0.004", "0.003"], ["0", "0.01", "0"]),
            (["0.005", "0.005", "0"], ["0.01", "0", "0"]),
            (["0.019", "-0.009", "0"], ["0.02", "-0.01", "0"]),
        ] {
            let shares = allocate_rounded_total(&exact.map(|amount| amount.parse().unwrap()), Currency::USD);
            assert_eq!(shares.iter().map(Money::to_string).collect::<Vec<_>>(), expected);
        }
    }

    #[test]
    fn allocate_rounded_total_preserves_the_total_and_changes_each_line_by_less_than_a_unit() {
        let (mut random, cent) = (StdRng::seed_from_u64(7), get_minor_unit_atto(Currency::USD));
        for count in (0..40).cycle().take(2000) {
            let exact: Vec<Money> =
                (0..count).map(|_| Money::from_atto(random.random_range(-30..60) * (cent / 20))).collect();
            let shares = allocate_rounded_total(&exact, Currency::USD);
            assert_eq!(
                shares.iter().copied().sum::<Money>(),
                round_to_minor_unit(exact.iter().copied().sum(), Currency::USD)
            );
            for (share, exact) in shares.iter().zip(&exact) {
                assert!(share.atto() % cent == 0 && (*share - *exact).atto().abs() < cent, "{exact} became {share}");
            }
        }
    }
}
