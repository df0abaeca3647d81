//! The data of `layout.html`: the navigation that the user's role allows, and the signed-in principal.

use meterbook_auth::{Grant, Role};

use crate::components::Tab;
use crate::link::Link;
use crate::{assets, url_params};

#[derive(Clone, Copy)]
enum Audience {
    Everyone,
    /// Readers of all accounts.
    Operators,
    Admin,
}

const NAVIGATION: &[(&str, &str, Audience)] = &[
    ("/usage", "Usage", Audience::Everyone),
    ("/cache", "Cache", Audience::Everyone),
    ("/exports", "Exports", Audience::Everyone),
    ("/statements", "Statements", Audience::Everyone),
    ("/credits", "Credits", Audience::Everyone),
    ("/models", "Models", Audience::Everyone),
    ("/health", "Health", Audience::Operators),
    ("/keys", "Keys", Audience::Admin),
    ("/reference", "API", Audience::Everyone),
];

/// Navigation between these routes preserves the period and the filters.
const FILTERED_ROUTES: [&str; 3] = ["/usage", "/cache", "/exports"];

#[derive(Clone)]
pub(crate) struct Layout {
    /// Empty, or the path of `--public-url`. Every URL in a template starts with it.
    pub base_path: String,
    pub asset_version: &'static str,
    pub navigation: Vec<Tab>,
    /// The user's account or role. `None` if unauthenticated.
    pub principal_name: Option<String>,
}

impl Layout {
    pub fn new(base_path: &str, current_url: &Link, grant: Option<&Grant>) -> Self {
        let is_allowed = |audience: Audience| {
            grant.is_some_and(|grant| match audience {
                Audience::Everyone => grant.role != Role::Ingest,
                Audience::Operators => grant.role != Role::Ingest && !grant.scope.is_customer(),
                Audience::Admin => grant.role == Role::Admin,
            })
        };
        let navigation = NAVIGATION.iter().filter(|(.., audience)| is_allowed(*audience)).map(|&(route, label, _)| {
            let keeps_filter = FILTERED_ROUTES.contains(&route) && FILTERED_ROUTES.contains(&current_url.route());
            let link = current_url
                .with_route(route)
                .filter_params(|name, _| keeps_filter && url_params::is_selection_param(name));
            let is_current =
                current_url.route().strip_prefix(route).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
            Tab::new(label, link, is_current)
        });
        Self {
            base_path: base_path.into(),
            asset_version: &assets::ASSET_VERSION,
            navigation: navigation.collect(),
            principal_name: grant.map(|grant| grant.scope.account().unwrap_or(grant.role.as_str()).to_owned()),
        }
    }
}
