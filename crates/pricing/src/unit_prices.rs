//! Integer cost arithmetic for a rate card. A cost is rounded once, half to even, at 18 decimal places.

use std::array;

use ethnum::{I256, int};
use rust_decimal::Decimal;

use crate::{Cost, ItemKind, Money, Rates};

/// The maximum rate after markup and currency conversion. It keeps every cost within 20 integer digits.
pub(crate) const MAX_RATE: Decimal = Decimal::from_parts(1_000_000_000, 0, 0, false, 0);
pub(crate) const MAX_DISCOUNT_SCALE: u32 = 18;

/// An exact unit price has scale 52: 28 for the rate, 6 for "per million" and 18 for the discount. `Money` has 18.
const EXACT_UNITS_PER_ATTO: I256 = int!("10000000000000000000000000000000000");

/// The discounted price of one unit of each kind, in the order of [`ItemKind::ALL`].
#[derive(Debug, Clone)]
pub(crate) struct UnitPrices {
    exact_prices: [I256; 10],
    /// Fast path: the same prices in 10^-18 units, if all are exact at that scale, as nearly all real prices are.
    atto_prices: Option<[i128; 10]>,
}

impl UnitPrices {
    pub(crate) fn new(rates: &Rates, discount: Decimal) -> UnitPrices {
        // Catalog validation enforces these bounds, but a card edited in the database could exceed them.
        let discount_factor =
            to_scaled_integer((Decimal::ONE - discount.clamp(Decimal::ZERO, Decimal::ONE)).round_dp(18), 18);
        let exact_prices = ItemKind::ALL.map(|kind| {
            let rate = rates.get(&kind).copied().unwrap_or_default().clamp(Decimal::ZERO, MAX_RATE);
            to_scaled_integer(rate, if kind.is_fee() { 34 } else { 28 }) * discount_factor
        });
        let fits_atto_scale = exact_prices.iter().all(|price| price % EXACT_UNITS_PER_ATTO == 0);
        UnitPrices {
            exact_prices,
            atto_prices: fits_atto_scale.then(|| exact_prices.map(|price| (price / EXACT_UNITS_PER_ATTO).as_i128())),
        }
    }

    #[inline]
    pub(crate) fn compute_cost(&self, counts: &[u32; 10]) -> Cost {
        let get_uncached_index = |index: usize| ItemKind::ALL[index].to_uncached() as usize;
        let (cost, uncached_cost) = match &self.atto_prices {
            Some(prices) => {
                let (mut cost, mut uncached_cost) = (0, 0);
                for (i, count) in counts.map(i128::from).into_iter().enumerate().filter(|(_, count)| *count != 0) {
                    (cost, uncached_cost) =
                        (cost + prices[i] * count, uncached_cost + prices[get_uncached_index(i)] * count);
                }
                (Money::from_atto(cost), Money::from_atto(uncached_cost))
            }
            None => {
                let sum_costs = |map_index: fn(usize) -> usize| {
                    (0..10).map(|i| self.exact_prices[map_index(i)] * I256::from(counts[i])).sum()
                };
                (round_to_money(sum_costs(|i| i)), round_to_money(sum_costs(get_uncached_index)))
            }
        };
        Cost { cost, saved: uncached_cost - cost }
    }

    /// Rounds the running total instead of each item, so that the item costs sum to the rounded total.
    pub(crate) fn compute_item_costs(&self, counts: &[u64; 10]) -> [Money; 10] {
        if let Some(prices) = &self.atto_prices {
            return array::from_fn(|i| Money::from_atto(prices[i] * i128::from(counts[i])));
        }
        let (mut exact_total, mut rounded_total) = (I256::ZERO, Money::ZERO);
        array::from_fn(|i| {
            exact_total += self.exact_prices[i] * I256::from(counts[i]);
            let previous_total = std::mem::replace(&mut rounded_total, round_to_money(exact_total));
            rounded_total - previous_total
        })
    }
}

fn to_scaled_integer(number: Decimal, scale: u32) -> I256 {
    I256::from(number.mantissa()) * I256::new(10).pow(scale - number.scale())
}

fn round_to_money(exact_amount: I256) -> Money {
    let atto = exact_amount / EXACT_UNITS_PER_ATTO;
    let twice_remainder = (exact_amount - atto * EXACT_UNITS_PER_ATTO) * 2;
    let atto = atto.as_i128();
    let rounds_up = twice_remainder > EXACT_UNITS_PER_ATTO || twice_remainder == EXACT_UNITS_PER_ATTO && atto % 2 == 1;
    Money::from_atto(atto + i128::from(rounds_up))
}
