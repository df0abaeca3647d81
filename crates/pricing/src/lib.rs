//! Turns a usage event into exactly priced lines, with no I/O and no clock.
//!
//! [`parse_event`] returns a [`Request`] with disjoint token buckets for any provider format. A [`Pricer`] finds each
//! line's [`RateCard`] in a [`Catalog`], and the card computes the [`Cost`] or the itemised [`Charge`].

mod buckets;
mod catalog;
mod charge;
mod currency;
mod event;
mod flags;
mod json;
mod limits;
mod money;
mod named_enum;
mod pricer;
mod rate_card;
mod rejection;
mod request;
mod unit_prices;
mod usage;

pub use buckets::{Buckets, Quantities};
pub use catalog::{
    CacheHints, Catalog, CatalogError, ImportError, ImportedCatalog, ModelPrices, RulePrices, import_prices,
};
pub use charge::{Charge, ChargeItem, Cost, ItemKind, Rates};
pub use currency::{Currency, CurrencyError};
pub use event::{
    EARLIEST_EVENT_MS, EventContext, build_event_schema, normalize_service_tier, parse_event, redact_event,
};
pub use flags::Flags;
pub use limits::{MAX_EVENT_BYTES, MAX_JSON_DEPTH, MAX_NAME_BYTES, MAX_TAGS};
pub use money::{Money, MoneyError};
pub use pricer::Pricer;
pub use rate_card::{PriceSource, RateCard, RateCardFields};
pub use rejection::{Rejection, RejectionCode};
pub use request::{CacheMode, PricingTerms, Request, UsageLine, UsageSource};
pub use rust_decimal::Decimal;
