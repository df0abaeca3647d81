//! The list of all handlers, from which the router and the OpenAPI document are built.

use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{
    credits, event_schema, events, exports, health, holds, insights, keys, links, litellm, prices, rejects, requests,
    spend, statements, traces,
};
use crate::AppState;

pub(crate) fn build_api_routes() -> OpenApiRouter<AppState> {
    OpenApiRouter::new()
        .routes(routes!(events::send_events))
        .routes(routes!(event_schema::get_event_schema))
        .routes(routes!(litellm::send_litellm_logs))
        .routes(routes!(traces::send_traces))
        .routes(routes!(requests::list_requests))
        .routes(routes!(requests::get_request))
        .routes(routes!(requests::list_duplicates))
        .routes(routes!(spend::get_spend))
        .routes(routes!(insights::list_insights))
        .routes(routes!(exports::export_requests))
        .routes(routes!(exports::export_spend))
        .routes(routes!(exports::export_focus))
        .routes(routes!(statements::export_statements))
        .routes(routes!(statements::list_statements))
        .routes(routes!(statements::close_month))
        .routes(routes!(statements::get_unbilled))
        .routes(routes!(statements::get_statement))
        .routes(routes!(statements::export_statement))
        .routes(routes!(credits::list_credits, credits::add_credit))
        .routes(routes!(credits::list_balances))
        .routes(routes!(holds::list_holds, holds::create_hold))
        .routes(routes!(holds::release_hold))
        .routes(routes!(prices::list_models))
        .routes(routes!(prices::quote_event))
        .routes(routes!(prices::reprice_selection))
        .routes(routes!(rejects::list_rejects))
        .routes(routes!(rejects::replay_rejects))
        .routes(routes!(rejects::dismiss_rejects))
        .routes(routes!(rejects::list_dismissals))
        .routes(routes!(rejects::undo_dismissal))
        .routes(routes!(keys::list_keys, keys::create_key))
        .routes(routes!(keys::revoke_key))
        .routes(routes!(keys::resume_keys))
        .routes(routes!(links::list_links, links::create_link))
        .routes(routes!(links::revoke_link))
        .merge(build_operations_routes())
}

/// The probes and metrics, which every process serves.
pub(crate) fn build_operations_routes() -> OpenApiRouter<AppState> {
    OpenApiRouter::new()
        .routes(routes!(health::check_liveness))
        .routes(routes!(health::check_readiness))
        .routes(routes!(health::get_metrics))
}
