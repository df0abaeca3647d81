//! The row types of `requests` and `rejects`, and their conversion to and from the pricing types.

use clickhouse::Row;
use meterbook_pricing::{CacheMode, Cost, PricingTerms, Quantities, RateCard, Request, UsageLine, UsageSource};
use serde::{Deserialize, Serialize};

use crate::quantity::{QUANTITY_COLUMNS, with_quantity_columns};
use crate::version::{REVISION_SHIFT, compute_initial_version, increment_generation};

/// Values of the `gone` column.
pub struct RowState;

impl RowState {
    pub const COUNTED: u8 = 0;
    pub const VOID: u8 = 1;
    pub const SUPERSEDED: u8 = 2;
    /// Only in `billed_rows`: reverses an earlier charge.
    pub const REVERSED: u8 = 3;
    /// A parent span that duplicates the usage of its descendants.
    pub const WRAPPER: u8 = 4;
}

/// SQL equivalents of [`StoredRow::usage_source`] and [`StoredRow::is_unpriced`], for a counted row of `requests` or
/// `billed_rows`.
pub struct LineCondition;

impl LineCondition {
    pub const REPORTED: &str = "(standing = 0)";
    pub const ESTIMATED: &str = "(standing = 1)";
    pub const FAILED: &str = "(standing = 2)";
    /// A row has a currency if and only if it has a rate card, and most queries read the currency anyway.
    pub const UNPRICED: &str = "(currency = '' AND standing != 2)";
}

macro_rules! define_stored_row {
    ($($column:ident: $($field:ident).+, $item_kind:expr, $bucket:expr;)+) => {
        /// One line of a request in the table `requests`. Fields are named after their columns. An empty string or
        /// zero means absent.
        #[derive(Clone, Debug, Default)]
        pub struct StoredRow<'a> {
            pub account: &'a str,
            pub timestamp: i64,
            pub request_id: &'a str,
            pub line: u8,
            /// The low 64 bits are zero until ClickHouse has stored the row.
            pub version: u128,
            /// A [`RowState`] value.
            pub gone: u8,
            /// The encoded [`UsageSource`]: 0 reported, 1 estimated, 2 failed.
            pub standing: u8,
            pub model: &'a str,
            pub model_sent: &'a str,
            $(pub $column: u32,)+
            pub rate_card: u64,
            pub currency: &'a str,
            pub cost: i128,
            pub saved: i128,
            pub provider_cost: i128,
            pub has_provider_cost: u8,
            pub provider: &'a str,
            pub service_tier: &'a str,
            pub plan: &'a str,
            pub cache_mode: u8,
            pub key_id: &'a str,
            pub user: &'a str,
            pub session: &'a str,
            pub endpoint: &'a str,
            pub status: u16,
            pub latency_ms: u32,
            pub tags: Vec<(&'a str, &'a str)>,
            pub flags: u32,
            pub raw_usage: &'a str,
        }

        impl StoredRow<'_> {
            #[inline]
            fn from_quantities(quantities: &Quantities) -> Self {
                Self { $($column: quantities.$($field).+,)+ ..Self::default() }
            }

            #[inline]
            pub fn quantities(&self) -> Quantities {
                let mut quantities = Quantities::default();
                $(quantities.$($field).+ = self.$column;)+
                quantities
            }

            /// The values of [`QUANTITY_COLUMNS`], in that order.
            #[inline]
            pub fn quantity_counts(&self) -> [u32; QUANTITY_COLUMNS.len()] {
                [$(self.$column),+]
            }
        }
    };
}
with_quantity_columns!(define_stored_row);

impl<'a> StoredRow<'a> {
    /// Creates the unpriced row for one `line` of `request`.
    pub fn new(request: &'a Request<'_>, line_number: u8, line: &'a UsageLine<'_>) -> Self {
        let provider_cost = request.provider_cost.filter(|_| line_number == 0);
        Self {
            account: &request.account,
            timestamp: request.timestamp_ms,
            request_id: &request.request_id,
            line: line_number,
            version: compute_initial_version(request.revision, request.usage_source, &request.lines),
            gone: if request.usage_source == UsageSource::Void { RowState::VOID } else { RowState::COUNTED },
            // The most frequent value is zero, so that the column stays sparse.
            standing: match request.usage_source {
                UsageSource::Reported | UsageSource::Void => 0,
                UsageSource::Estimated => 1,
                UsageSource::Failed => 2,
            },
            model: &line.model,
            model_sent: &line.model,
            provider_cost: provider_cost.map_or(0, |cost| cost.atto()),
            has_provider_cost: provider_cost.is_some().into(),
            provider: &request.provider,
            service_tier: &request.service_tier,
            plan: &request.plan,
            cache_mode: (request.cache_mode == CacheMode::Explicit).into(),
            key_id: &request.key_id,
            user: &request.user,
            session: &request.session,
            endpoint: &request.endpoint,
            status: request.status,
            latency_ms: request.latency_ms,
            tags: request.tags.iter().map(|(key, value)| (&**key, &**value)).collect(),
            flags: request.flags.bits(),
            raw_usage: if line_number == 0 { &request.raw_usage } else { "" },
            ..Self::from_quantities(&line.quantities)
        }
    }

    /// Prices the row with `card`. Ingest, repricing and quotes all use this method.
    pub fn apply_rate_card(&mut self, card: &'a RateCard) {
        let Cost { cost, saved } = card.compute_cost(&self.quantities(), self.usage_source(), self.line == 0);
        self.model = &card.model;
        self.rate_card = card.id();
        self.currency = card.currency.as_str();
        self.cost = cost.atto();
        self.saved = saved.atto();
    }

    /// The attributes that select the rate card.
    pub fn pricing_terms(&self) -> PricingTerms<'a> {
        PricingTerms {
            model: self.model_sent,
            account: self.account,
            plan: self.plan,
            provider: self.provider,
            service_tier: self.service_tier,
            cache_mode: if self.cache_mode == 0 { CacheMode::Automatic } else { CacheMode::Explicit },
            timestamp_ms: self.timestamp,
            prompt_tokens: self.quantities().tokens.prompt_tokens(),
        }
    }

    pub fn usage_source(&self) -> UsageSource {
        match (self.gone, self.standing) {
            (RowState::VOID, _) => UsageSource::Void,
            (_, 0) => UsageSource::Reported,
            (_, 1) => UsageSource::Estimated,
            _ => UsageSource::Failed,
        }
    }

    /// A failed request is free whatever its model, so it is never unpriced.
    pub fn is_unpriced(&self) -> bool {
        self.rate_card == 0 && matches!(self.usage_source(), UsageSource::Reported | UsageSource::Estimated)
    }

    pub fn revision(&self) -> u16 {
        (self.version >> REVISION_SHIFT) as u16
    }

    /// Returns a copy that replaces this row and outranks no other. `None` if the pricing generation would overflow.
    pub fn with_next_generation(&self) -> Option<Self> {
        increment_generation(self.version).map(|version| Self { version, ..self.clone() })
    }
}

/// Returns the value of the `id_hash` column, which is used to look up a request and to find its duplicates.
pub fn hash_request_id(request_id: &str) -> u64 {
    xxhash_rust::xxh3::xxh3_64(request_id.as_bytes())
}

/// The inserted columns of the table `rejects`.
#[derive(Clone, Debug, Row, Serialize, Deserialize)]
pub struct RejectRow {
    pub origin: String,
    pub hash: u64,
    pub resolved: u8,
    pub code: String,
    pub message: String,
    pub length: u64,
    pub event: String,
    pub sender_account: String,
    pub sender_is_fixed: u8,
}

#[cfg(test)]
mod tests {
    use meterbook_pricing::Buckets;

    use super::*;

    #[test]
    fn quantities_round_trip_through_their_columns() {
        let tokens = Buckets { input: 1, cache_read: 2, cache_write: 3, cache_write_long: 4, output: 5, reasoning: 6 };
        let mut quantities = Quantities { tokens, audio_input: 7, ..Quantities::default() };
        (quantities.audio_cache_read, quantities.audio_output, quantities.web_searches) = (8, 9, 10);
        let row = StoredRow::from_quantities(&quantities);
        assert_eq!(row.quantities(), quantities);
        assert_eq!(row.quantity_counts()[..10], [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]);
    }
}
