//! An immutable snapshot of the prices applied to a line. It explains the charge even after the catalog changes.

use std::ops::Deref;

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize, Serializer};
use smallvec::SmallVec;

use crate::catalog::has_provider_condition;
use crate::named_enum::define_named_enum;
use crate::unit_prices::UnitPrices;
use crate::{Charge, ChargeItem, Cost, Currency, Flags, ItemKind, Money, Quantities, Rates, UsageSource};

/// No usage object counts file searches, so flagging this charge would flag every request of the model.
const FILE_SEARCH_CHARGE: &str = "the price of file searches";

define_named_enum! {
    /// Whether a model's prices come from the user's catalog file or from the bundled catalog.
    #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
    #[serde(rename_all = "snake_case")]
    pub enum PriceSource {
        File = "file",
        Bundle = "bundle",
    }
}

/// The content of a [`RateCard`]. It is stored permanently as JSON and the card's id is a hash of that JSON, so a new
/// field must have a default and be omitted when it has that value.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RateCardFields {
    /// The model's id in the catalog.
    pub model: String,
    /// The billing currency.
    pub currency: Currency,
    /// For every kind: after rules and fallbacks, in the billing currency, with the markup and before the discount.
    pub rates: Rates,
    /// The token kinds that use a fallback price because the catalog sets none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fallbacks: Vec<ItemKind>,
    /// The rates before markup and currency conversion, if either applies.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub catalog_rates: Option<Rates>,
    /// The plan id, or empty if no plan applied.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub plan: String,
    #[serde(default, skip_serializing_if = "Decimal::is_zero")]
    pub discount: Decimal,
    #[serde(default, skip_serializing_if = "Decimal::is_zero")]
    pub markup: Decimal,
    /// Units of `currency` for one of `original_currency`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exchange_rate: Option<Decimal>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub original_currency: Option<Currency>,
    pub source: PriceSource,
    /// The conditions of each rule that applied, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<String>,
    /// The provider's charges for this model that are not in the cost.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unexpressed_charges: Vec<String>,
    /// The event named a plan that the catalog lacks.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unknown_plan: bool,
}

/// Computes costs from immutable [`RateCardFields`], to which it dereferences.
#[derive(Debug, Clone, Deserialize)]
#[serde(from = "RateCardFields")]
pub struct RateCard {
    fields: RateCardFields,
    id: u64,
    list_prices: UnitPrices,
    discounted_prices: UnitPrices,
}

impl From<RateCardFields> for RateCard {
    fn from(fields: RateCardFields) -> RateCard {
        let json = serde_json::to_vec(&fields).unwrap_or_default();
        RateCard {
            id: xxhash_rust::xxh3::xxh3_64(&json).max(1),
            list_prices: UnitPrices::new(&fields.rates, Decimal::ZERO),
            discounted_prices: UnitPrices::new(&fields.rates, fields.discount),
            fields,
        }
    }
}

impl Deref for RateCard {
    type Target = RateCardFields;

    fn deref(&self) -> &RateCardFields {
        &self.fields
    }
}

impl PartialEq for RateCard {
    fn eq(&self, other: &RateCard) -> bool {
        self.fields == other.fields
    }
}

impl Serialize for RateCard {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.fields.serialize(serializer)
    }
}

impl RateCard {
    /// A hash of the content. Never zero.
    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn get_rate(&self, kind: ItemKind) -> Decimal {
        self.rates.get(&kind).copied().unwrap_or_default()
    }

    /// The flags that this card adds to a line that it prices.
    #[inline]
    pub fn flags(&self) -> Flags {
        let mut flags = Flags::empty();
        flags
            .set(Flags::UNEXPRESSED_CHARGE, self.unexpressed_charges.iter().any(|charge| charge != FILE_SEARCH_CHARGE));
        flags.set(Flags::UNKNOWN_PLAN, self.unknown_plan);
        flags
    }

    /// Returns a card with the same rates and costs, without the fields that reveal a markup or a provider.
    pub fn for_customer(&self) -> RateCard {
        let mut fields = RateCardFields { catalog_rates: None, markup: Decimal::ZERO, ..self.fields.clone() };
        fields.rules.retain(|rule| !has_provider_condition(rule));
        fields.into()
    }

    #[inline]
    pub fn compute_cost(&self, quantities: &Quantities, usage_source: UsageSource, is_main_line: bool) -> Cost {
        match usage_source {
            UsageSource::Failed | UsageSource::Void => Cost::default(),
            UsageSource::Estimated | UsageSource::Reported => {
                self.discounted_prices.compute_cost(&ItemKind::split_quantities(quantities, is_main_line))
            }
        }
    }

    pub fn compute_charge(&self, quantities: &Quantities, usage_source: UsageSource, is_main_line: bool) -> Charge {
        if matches!(usage_source, UsageSource::Failed | UsageSource::Void) {
            return Charge::default();
        }
        let counts = ItemKind::split_quantities(quantities, is_main_line);
        let items: SmallVec<ChargeItem, 6> = self.itemize_quantities(counts.map(u64::from));
        let list_cost: Money = items.iter().map(|item| item.list_cost).sum();
        let Cost { cost, saved } = self.discounted_prices.compute_cost(&counts);
        Charge { items, list_cost, discount: list_cost - cost, cost, saved }
    }

    /// Prices the disjoint `counts` of one or more lines, given in the order of [`ItemKind::ALL`].
    pub fn itemize_quantities<Items: FromIterator<ChargeItem>>(&self, mut counts: [u64; 10]) -> Items {
        if self.get_rate(ItemKind::PerRequest).is_zero() {
            counts[ItemKind::PerRequest as usize] = 0;
        }
        let (list_costs, costs) =
            (self.list_prices.compute_item_costs(&counts), self.discounted_prices.compute_item_costs(&counts));
        let items = ItemKind::ALL.into_iter().enumerate().filter(|&(i, _)| counts[i] > 0).map(|(i, kind)| ChargeItem {
            kind,
            quantity: counts[i],
            rate: self.get_rate(kind),
            list_cost: list_costs[i],
            cost: costs[i],
        });
        items.collect()
    }
}
