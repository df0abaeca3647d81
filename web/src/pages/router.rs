//! The route table and middleware stack of the pages.

use axum::routing::{get, post};
use axum::{Extension, Router, middleware};
use meterbook_api::{ApiError, AppState};

use super::{cache, credits, exports, health, keys, models, receipt, reference, sign_in, statements, usage};
use crate::assets::build_asset_router;
use crate::context::PageContext;
use crate::error::PageError;
use crate::middleware::prepare_request;
use crate::security_headers::{FrameAncestors, add_security_headers};

pub fn build_page_router(app: &AppState, frame_ancestors: FrameAncestors) -> Router<AppState> {
    build_routes()
        .layer(middleware::from_fn_with_state(app.clone(), prepare_request))
        .merge(build_asset_router())
        .layer(middleware::map_response_with_state(frame_ancestors.clone(), add_security_headers))
        .layer(Extension(frame_ancestors))
}

fn build_routes() -> Router<AppState> {
    Router::new()
        .route("/", get(async |context: PageContext| PageError::Redirect(context.current_url.with_route("/usage"))))
        .route("/sign-in", get(sign_in::show_page).post(sign_in::sign_in))
        .route("/sign-out", post(sign_in::sign_out))
        .route("/usage", get(usage::show_page))
        .route("/usage/activity", get(usage::show_activity))
        .route("/cache", get(cache::show_page))
        .route("/request", get(receipt::show_page))
        .route("/exports", get(exports::show_page))
        .route("/exports/download", get(exports::redirect_to_download))
        .route("/statements", get(statements::show_page).post(statements::close_month))
        .route("/statements/{id}", get(statements::show_statement))
        .route("/credits", get(credits::show_page).post(credits::add_credit))
        .route("/credits/draft", get(credits::show_draft))
        .route("/credits/release", post(credits::release_hold))
        .route("/models", get(models::show_page))
        .route("/health", get(health::show_page).post(health::resolve_rejects))
        .route("/keys", get(keys::show_page).post(keys::create_key))
        .route("/keys/revoke", post(keys::revoke_key))
        .route("/keys/resume", post(keys::resume_keys))
        .route("/keys/link", post(keys::create_link))
        .route("/keys/link/revoke", post(keys::revoke_link))
        .route("/reference", get(reference::show_page))
        .fallback(async || PageError::from(ApiError::not_found("there is no page at this address")))
}
