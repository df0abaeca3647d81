//! A statement as it is stored and shown. Its customer sees all of it, with public model names.

use meterbook_auth::Scope;
use meterbook_pricing::{Currency, Decimal, ItemKind, Money};
use meterbook_query::QueryParams;
use meterbook_storage::ServiceError;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::credits::Credit;

/// A statement's period and totals. It is stored permanently as JSON, so a new field must have a default.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct StatementSummary {
    pub id: String,
    pub month: String,
    pub account: String,
    #[schema(value_type = String)]
    pub currency: Currency,
    /// The inclusive start of the month.
    pub from: String,
    /// The exclusive end of the month.
    pub to: String,
    pub tz: String,
    pub closed_at: String,
    /// The number of requests in the month, without adjustments.
    pub requests: u64,
    /// The account's unpriced requests in this month and the closed months before it, which a forced closing left out.
    /// Null on a statement that was stored without this count.
    #[serde(default)]
    pub unpriced_requests: Option<u64>,
    /// The sum of `requests.csv?statement=ID`.
    #[schema(value_type = String)]
    pub exact_total: Money,
    /// `exact_total`, rounded half to even to the currency's minor unit.
    #[schema(value_type = String)]
    pub total: Money,
    #[schema(value_type = String)]
    pub opening_balance: Money,
    #[schema(value_type = String)]
    pub top_ups: Money,
    /// Manual adjustments of the credits.
    #[schema(value_type = String)]
    pub credit_adjustments: Money,
    /// `opening_balance` + `top_ups` + `credit_adjustments` - `total`.
    #[schema(value_type = String)]
    pub closing_balance: Money,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct StatementLine {
    /// The month of the requests.
    pub month: String,
    /// True if the line is a change to a month that was closed earlier.
    pub adjustment: bool,
    pub model: String,
    #[schema(value_type = String)]
    pub bucket: ItemKind,
    pub quantity: i64,
    /// Per million tokens, or per unit of a fee, before the discount. Null if several rates applied.
    #[schema(value_type = Option<String>)]
    pub rate: Option<Decimal>,
    /// Already subtracted from the amount.
    #[schema(value_type = String)]
    pub discount: Money,
    #[schema(value_type = String)]
    pub exact_amount: Money,
    /// In whole minor units. These add up to the total.
    #[schema(value_type = String)]
    pub amount: Money,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Statement {
    #[serde(flatten)]
    pub summary: StatementSummary,
    pub lines: Vec<StatementLine>,
    pub credits: Vec<Credit>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct StatementList {
    pub data: Vec<StatementSummary>,
    /// The `cursor` of the next page. Null on the last page.
    pub next_cursor: Option<String>,
}

#[derive(Clone, Debug)]
pub struct StatementQuery {
    pub scope: Scope,
    pub month: Option<String>,
}

impl StatementQuery {
    /// Takes `month` and `account`.
    pub fn from_query_params(params: &mut QueryParams, scope: Scope) -> Result<Self, ServiceError> {
        Ok(Self {
            month: params.take_string("month")?,
            scope: scope.restrict_to_account(params.take_string("account")?)?,
        })
    }
}
