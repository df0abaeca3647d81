//! One request with its receipt: for each line and bucket, the quantity, the rate and the cost.

use std::sync::Arc;

use meterbook_pricing::{Money, RateCard};
use serde::Serialize;
use utoipa::ToSchema;

use super::view::RequestView;

/// One charge on a receipt.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct ItemView {
    /// A bucket, or a fee.
    pub kind: &'static str,
    pub quantity: u64,
    /// Per million tokens, or per unit for a fee; before the discount.
    pub rate: String,
    #[schema(value_type = String)]
    pub list_cost: Money,
    #[schema(value_type = String)]
    pub cost: Money,
}

/// One line of a request with its itemized charges.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct LineView {
    #[serde(flatten)]
    pub request: RequestView,
    /// Their costs add up to the line's.
    pub items: Vec<ItemView>,
    #[schema(value_type = Option<String>)]
    pub list_cost: Option<Money>,
    #[schema(value_type = Option<String>)]
    pub discount: Option<Money>,
    /// The prices that applied, and why.
    #[schema(value_type = Option<Object>)]
    pub rate_card: Option<Arc<RateCard>>,
}

impl From<RequestView> for LineView {
    fn from(request: RequestView) -> Self {
        let rate_card = request.rate_card.clone();
        let charge = rate_card
            .as_ref()
            .map(|card| card.compute_charge(&request.quantities, request.usage_source, request.line == 0));
        let items = charge.iter().flat_map(|charge| &charge.items).map(|item| ItemView {
            kind: item.kind.as_str(),
            quantity: item.quantity,
            rate: item.rate.normalize().to_string(),
            list_cost: item.list_cost,
            cost: item.cost,
        });
        Self {
            items: items.collect(),
            list_cost: charge.as_ref().map(|charge| charge.list_cost),
            discount: charge.as_ref().map(|charge| charge.discount),
            rate_card,
            request,
        }
    }
}

/// The fields of the main line, then every line with its receipt.
#[derive(Debug, Serialize, ToSchema)]
pub struct RequestDetail {
    #[serde(flatten)]
    pub request: RequestView,
    pub lines: Vec<LineView>,
    /// Earlier requests of this account with the same id. Select them with `from` and `to`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub same_id_at: Vec<String>,
}

impl RequestDetail {
    /// `lines` starts with the main line. Returns `None` if it is empty.
    pub fn from_lines(lines: Vec<RequestView>) -> Option<Self> {
        let request = lines.first()?.clone();
        Some(Self { request, lines: lines.into_iter().map(LineView::from).collect(), same_id_at: Vec::new() })
    }
}
