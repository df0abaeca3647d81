//! Per-request state. A handler that takes a [`PageContext`] runs only for a signed-in user with read access.

use axum::extract::FromRequestParts;
use axum::http::Method;
use axum::http::request::Parts;
use meterbook_api::{ApiError, AppState};
use meterbook_auth::{Grant, Role};
use meterbook_query::QueryParams;

use crate::error::PageError;
use crate::layout::Layout;
use crate::link::Link;

/// What the middleware extracts from every request, authenticated or not.
#[derive(Clone)]
pub(crate) struct RequestInfo {
    pub grant: Option<Grant>,
    /// The request URL without empty parameters, because a form also submits its blank fields.
    pub current_url: Link,
    pub layout: Layout,
}

pub(crate) struct PageContext {
    pub app: AppState,
    pub grant: Grant,
    pub current_url: Link,
    pub layout: Layout,
    /// The parameters of `current_url`. Take the known ones, then call [`PageContext::reject_unknown_params`].
    pub params: QueryParams,
}

impl PageContext {
    pub fn build_link(&self, route: &str) -> Link {
        Link::new(&self.layout.base_path, route)
    }

    pub fn reject_unknown_params(&mut self) -> Result<(), PageError> {
        Ok(std::mem::take(&mut self.params).reject_unknown()?)
    }

    pub fn is_admin(&self) -> bool {
        self.grant.role == Role::Admin
    }

    pub fn require_admin(&self) -> Result<(), PageError> {
        if self.is_admin() { Ok(()) } else { Err(ApiError::forbidden("this needs the admin key").into()) }
    }
}

impl FromRequestParts<AppState> for PageContext {
    type Rejection = PageError;

    async fn from_request_parts(request_parts: &mut Parts, app: &AppState) -> Result<Self, PageError> {
        let request_info = request_parts.extensions.remove::<RequestInfo>();
        let RequestInfo { grant, current_url, layout } =
            request_info.ok_or_else(|| ApiError::internal("the page middleware did not set `RequestInfo`"))?;
        let Some(grant) = grant else {
            let sign_in = Link::new(&layout.base_path, "/sign-in");
            let needs_return_url =
                request_parts.method == Method::GET && current_url != Link::new(&layout.base_path, "/usage");
            return Err(PageError::Redirect(if needs_return_url {
                sign_in.append_param("next", &current_url.to_string())
            } else {
                sign_in
            }));
        };
        if grant.role == Role::Ingest {
            return Err(ApiError::forbidden("an ingest key cannot read; use a read key or the admin key").into());
        }
        Ok(Self { app: app.clone(), grant, params: current_url.pairs().iter().cloned().collect(), current_url, layout })
    }
}

/// Returns the non-empty fields of a posted form, trimmed.
pub(crate) fn parse_form_fields(body: &[u8]) -> QueryParams {
    let fields = form_urlencoded::parse(body).map(|(name, value)| (name, value.trim().to_owned()));
    fields.filter(|(_, value)| !value.is_empty()).collect()
}
