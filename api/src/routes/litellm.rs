//! The route that ingests the payloads of LiteLLM's generic API logger.

use axum::extract::State;
use axum::response::Response;
use meterbook_ingest::BodyFormat;
use meterbook_ingest::adapters::litellm::AccountSource;

use crate::authorization::Ingester;
use crate::body::EventsBody;
use crate::openapi_params::declare_params;
use crate::receipt::{ReceiptBody, build_receipt_response};
use crate::url_params::Query;
use crate::{ApiError, AppState};

declare_params!(AccountSourceParam:
    ("account_from", Enum(&AccountSource::NAMES), "The LiteLLM field that identifies the account to bill. Default: `team_id`."),
);

/// Send LiteLLM's logs
///
/// The body contains payloads of LiteLLM's generic API logger, as one object, an array or JSON Lines. Prompts and
/// completions are never stored. A response that LiteLLM served from its own cache is neither accepted nor rejected.
#[utoipa::path(post, path = "/api/v1/ingest/litellm", tag = "Ingest", params(AccountSourceParam),
    request_body(content = Object, example = json!({
        "id": "chatcmpl-1", "startTime": 1791192600.12, "call_type": "acompletion", "status": "success", "model": "gpt-4o",
        "prompt_tokens": 120, "completion_tokens": 30, "metadata": {"user_api_key_team_id": "acme"}
    })),
    responses((status = 200, description = "The accepted payloads are stored.", body = ReceiptBody),
              (status = 422, description = "Payloads were rejected, and none was accepted.", body = ReceiptBody)))]
pub(super) async fn send_litellm_logs(
    State(app): State<AppState>,
    ingester: Ingester,
    Query(mut params): Query,
    EventsBody(body, memory): EventsBody,
) -> Result<Response, ApiError> {
    let account_from = params.take_choice("account_from", &AccountSource::list_choices())?.unwrap_or_default();
    params.reject_unknown()?;
    let receipt =
        app.ingest_batcher.submit(body, BodyFormat::LiteLlm(account_from), ingester.to_sender(), memory).await?;
    Ok(build_receipt_response(receipt))
}
