//! Credit entries (top-ups and manual adjustments) and their validation.

use clickhouse::Row;
use jiff::Timestamp;
use meterbook_pricing::{Currency, EARLIEST_EVENT_MS, Money};
use meterbook_schema::format_instant;
use meterbook_storage::{ServiceError, StoreError, validate_name};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

const MAX_AMOUNT: Money = Money::from_atto(10_i128.pow(12 + 18));
const MAX_NOTE_BYTES: usize = 1024;
/// How far a sender's clock may be ahead.
const MAX_CLOCK_SKEW_MS: i64 = 60_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum CreditKind {
    #[default]
    TopUp,
    /// May be negative.
    Adjustment,
}

impl CreditKind {
    pub fn label(self) -> &'static str {
        if self == Self::TopUp { "Top-up" } else { "Adjustment" }
    }
}

/// An unvalidated credit entry.
#[derive(Clone, Debug, Default)]
pub struct NewCredit {
    pub id: String,
    pub account: String,
    pub currency: String,
    pub kind: CreditKind,
    pub amount: String,
    pub note: String,
    /// The time of the payment, which selects its statement. `None` means now.
    pub timestamp: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Credit {
    pub id: String,
    pub account: String,
    #[schema(value_type = String)]
    pub currency: Currency,
    pub kind: CreditKind,
    #[schema(value_type = String)]
    pub amount: Money,
    pub note: String,
    pub timestamp: String,
    #[serde(skip)]
    pub(crate) timestamp_ms: i64,
}

/// A row of the `credits` table.
#[derive(Clone, PartialEq, Row, Serialize, Deserialize)]
pub(super) struct CreditRow {
    pub id: String,
    pub account: String,
    pub currency: String,
    pub is_adjustment: bool,
    pub amount: i128,
    pub note: String,
    pub timestamp_ms: i64,
}

impl CreditRow {
    pub fn into_credit(self) -> Result<Credit, StoreError> {
        Ok(Credit {
            currency: self
                .currency
                .parse()
                .map_err(|error| StoreError::Fatal(format!("a stored credit has an invalid currency: {error}")))?,
            id: self.id,
            account: self.account,
            kind: if self.is_adjustment { CreditKind::Adjustment } else { CreditKind::TopUp },
            amount: Money::from_atto(self.amount),
            note: self.note,
            timestamp: format_instant(self.timestamp_ms),
            timestamp_ms: self.timestamp_ms,
        })
    }
}

impl NewCredit {
    /// Validates the entry. `now_ms` is the default timestamp.
    pub(super) fn to_row(&self, now_ms: i64) -> Result<CreditRow, ServiceError> {
        validate_name("id", &self.id, 1)?;
        validate_name("account", &self.account, 1)?;
        if self.note.len() > MAX_NOTE_BYTES {
            return Err(ServiceError::invalid_value("note", &self.note, &format!("at most {MAX_NOTE_BYTES} bytes")));
        }
        let currency: Currency = (self.currency.parse())
            .map_err(|_| ServiceError::invalid_value("currency", &self.currency, "three letters, such as USD"))?;
        let invalid_amount = |expected: &str| ServiceError::invalid_value("amount", &self.amount, expected);
        let amount: Money = self
            .amount
            .parse()
            .map_err(|_| invalid_amount("plain decimal text with up to 18 places, such as 12.50"))?;
        if self.kind == CreditKind::TopUp && amount <= Money::ZERO {
            return Err(invalid_amount("more than zero for a top-up; an adjustment can be negative"));
        }
        if amount == Money::ZERO || amount > MAX_AMOUNT || amount < -MAX_AMOUNT {
            return Err(invalid_amount(&format!("an amount other than zero, of at most {MAX_AMOUNT}")));
        }
        let timestamp_ms = self.timestamp.as_deref().map_or(Ok(now_ms), |text| {
            let ms = text.parse().ok().map(|instant: Timestamp| instant.as_millisecond());
            ms.filter(|ms| (EARLIEST_EVENT_MS..now_ms + MAX_CLOCK_SKEW_MS).contains(ms)).ok_or_else(|| {
                ServiceError::invalid_value(
                    "timestamp",
                    text,
                    "an instant from 2020 until now, such as 2026-10-01T09:30:00Z",
                )
            })
        })?;
        Ok(CreditRow {
            id: self.id.clone(),
            account: self.account.clone(),
            currency: currency.to_string(),
            is_adjustment: self.kind == CreditKind::Adjustment,
            amount: amount.atto(),
            note: self.note.clone(),
            timestamp_ms,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::CreditKind::{Adjustment, TopUp};
    use super::*;

    #[test]
    fn to_row_validates_amount_and_timestamp() {
        let now_ms = "2026-10-01T00:00:00Z".parse::<Timestamp>().unwrap().as_millisecond();
        for (kind, amount, timestamp, expected_valid) in [
            (TopUp, "12.50", None, true),
            (TopUp, "-1", None, false),
            (Adjustment, "-1", None, true),
            (Adjustment, "0", None, false),
            (TopUp, "1000000000001", None, false),
            (TopUp, "1", Some("2026-10-01T00:00:59Z"), true),
            (TopUp, "1", Some("2026-10-01T00:01:00Z"), false),
            (TopUp, "1", Some("2019-06-01T00:00:00Z"), false),
        ] {
            let credit = NewCredit {
                id: "payment".into(),
                account: "acme".into(),
                currency: "USD".into(),
                kind,
                amount: amount.into(),
                note: String::new(),
                timestamp: timestamp.map(String::from),
            };
            assert_eq!(credit.to_row(now_ms).is_ok(), expected_valid, "{credit:?}");
        }
    }
}
