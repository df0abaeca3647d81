//! The OpenAPI document, generated from the same list of handlers as the router.

use std::sync::LazyLock;

use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, OpenApi, Ref, ResponseBuilder};
use utoipa_axum::router::OpenApiRouter;

use crate::error::ErrorBody;
use crate::routes::build_api_routes;

#[derive(utoipa::OpenApi)]
#[openapi(
    info(title = "meterbook", description = "Usage and spend of LLM requests. Amounts of money are decimal strings, never floats."),
    components(schemas(ErrorBody)),
    security(("key" = []))
)]
struct BaseDocument;

pub fn get_openapi_document() -> &'static OpenApi {
    static DOCUMENT: LazyLock<OpenApi> = LazyLock::new(|| {
        let mut document = OpenApiRouter::with_openapi(<BaseDocument as utoipa::OpenApi>::openapi())
            .merge(build_api_routes())
            .into_openapi();
        let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
        document.components.get_or_insert_default().add_security_scheme("key", bearer);
        let error_response = ResponseBuilder::new()
            .description("An error, with a stable code and a message that names the cause.")
            .content("application/json", Content::new(Some(Ref::from_schema_name("ErrorBody"))))
            .build();
        for item in document.paths.paths.values_mut() {
            for operation in [&mut item.get, &mut item.post, &mut item.delete].into_iter().flatten() {
                operation.responses.responses.insert("default".into(), error_response.clone().into());
            }
        }
        document
    });
    &DOCUMENT
}
