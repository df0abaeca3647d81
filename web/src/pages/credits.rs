//! The Credits page: balances, credit entries and open holds. The admin can add entries and release holds.

use askama::Template;
use axum::body::Bytes;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use meterbook_api::ApiError;
use meterbook_auth::Scope;
use meterbook_billing::{Balance, Credit, CreditKind, CreditWarning, Hold, NewCredit};
use meterbook_pricing::Money;
use meterbook_query::QueryParams;
use meterbook_storage::ServiceError;

use crate::context::{PageContext, parse_form_fields};
use crate::error::{PageError, PageResult, render_page};
use crate::format;
use crate::layout::Layout;
use crate::link::Link;

const MAX_LISTED_ROWS: usize = 100;
/// Bounds the URL of a redirect. It exceeds the limit of every field, so a truncated value is still invalid.
const MAX_REDIRECT_FIELD_CHARS: usize = 1025;
const CREDIT_KINDS: [(&str, CreditKind); 2] = [("top_up", CreditKind::TopUp), ("adjustment", CreditKind::Adjustment)];

#[derive(Template)]
#[template(path = "credits.html")]
struct CreditsPage {
    layout: Layout,
    current_url: Link,
    tz: TimeZone,
    balances: Vec<Balance>,
    entries: Vec<Credit>,
    holds: Vec<Hold>,
    /// The form's values and currency options. `None` unless the user is the admin.
    form: Option<(NewCredit, Vec<String>)>,
    error_message: Option<String>,
    /// Why the entry in `form` needs confirmation, and the fields that the confirmation posts.
    confirmation: Option<(CreditWarning, Link)>,
}

impl CreditsPage {
    fn format_time(&self, ms: &i64) -> String {
        format::format_time(*ms, &self.tz, "%-d %b %Y, %H:%M")
    }

    fn format_entry_time(&self, entry: &Credit) -> String {
        self.format_time(&entry.timestamp.parse().map(Timestamp::as_millisecond).unwrap_or_default())
    }
}

pub(super) async fn show_page(mut context: PageContext) -> PageResult {
    let scope = context.grant.scope.clone().restrict_to_account(context.params.take_string("account")?)?;
    let is_hold_missing = context.params.take_bool("hold_missing")?.unwrap_or_default();
    context.reject_unknown_params()?;
    context.current_url = context.current_url.without_params(&["hold_missing"]);
    let error_message = is_hold_missing.then(|| "that hold had already ended, so nothing was released".to_owned());
    let empty_entry = NewCredit { account: scope.account().unwrap_or_default().into(), ..NewCredit::default() };
    render_page(&CreditsPage { error_message, ..load_page(context, &scope, empty_entry).await? })
}

/// Records the entry and redirects, unless it needs confirmation. An invalid entry redirects to [`show_draft`].
pub(super) async fn add_credit(context: PageContext, body: Bytes) -> PageResult {
    context.require_admin()?;
    let mut fields = parse_form_fields(&body);
    let is_confirmed = fields.take_bool("confirmed")?.unwrap_or_default();
    let entry = parse_entry(&mut fields)?;
    let result = match context.app.credits.check_credit(&entry, &context.app.pipeline.catalog()).await {
        Ok(Some(warning)) if !is_confirmed => return render_draft(context, entry, Ok(Some(warning))).await,
        Ok(_) => context.app.add_credit(entry.clone()).await,
        Err(error) => Err(error.into()),
    };
    match result {
        Ok((credit, _)) => {
            Err(PageError::Redirect(context.build_link("/credits").append_param("account", &credit.account)))
        }
        Err(error) if error.status.is_client_error() => Err(PageError::Redirect(build_draft_link(&context, &entry))),
        Err(error) => Err(error.into()),
    }
}

/// Shows the form with the entry from the query string, and why it was not recorded. Writes nothing.
pub(super) async fn show_draft(mut context: PageContext) -> PageResult {
    context.require_admin()?;
    let entry = parse_entry(&mut context.params)?;
    context.reject_unknown_params()?;
    let check_result = context.app.credits.check_credit(&entry, &context.app.pipeline.catalog()).await;
    render_draft(context, entry, check_result).await
}

pub(super) async fn release_hold(context: PageContext, body: Bytes) -> PageResult {
    context.require_admin()?;
    // Ids are matched exactly, so these fields are not trimmed.
    let mut fields: QueryParams = form_urlencoded::parse(&body).collect();
    let scope = Scope::AllAccounts.restrict_to_account(fields.take_string("account")?)?;
    let target = context.current_url.with_route("/credits");
    match context.app.hold_admitter.release_hold(&scope, &fields.take_string("request_id")?.unwrap_or_default()).await {
        Ok(_) => Err(PageError::Redirect(target)),
        Err(ServiceError::NotFound(_)) => Err(PageError::Redirect(target.with_param("hold_missing", "true"))),
        Err(error) => Err(error.into()),
    }
}

fn parse_entry(fields: &mut QueryParams) -> Result<NewCredit, PageError> {
    let kind = fields.take_choice("kind", &CREDIT_KINDS)?.unwrap_or_default();
    let [id, account, currency, amount, note] =
        ["id", "account", "currency", "amount", "note"].map(|name| fields.take_all(name).pop().unwrap_or_default());
    Ok(NewCredit { id, account, currency, kind, amount, note, timestamp: None })
}

/// The inverse of [`parse_entry`].
fn build_draft_link(context: &PageContext, entry: &NewCredit) -> Link {
    let NewCredit { id, account, currency, kind, amount, note, timestamp: _ } = entry;
    let kind_name = CREDIT_KINDS.iter().find(|(_, other)| other == kind).map_or("", |(name, _)| *name);
    let fields = [("id", id), ("account", account), ("currency", currency), ("amount", amount), ("note", note)];
    fields.into_iter().fold(
        context.build_link("/credits/draft").append_param("kind", kind_name),
        |link, (name, value)| {
            link.append_param(name, &value.chars().take(MAX_REDIRECT_FIELD_CHARS).collect::<String>())
        },
    )
}

async fn render_draft(
    mut context: PageContext,
    entry: NewCredit,
    check_result: Result<Option<CreditWarning>, ServiceError>,
) -> PageResult {
    let (confirmation, error_message) = match check_result.map_err(ApiError::from) {
        Ok(warning) => (warning.map(|warning| (warning, build_draft_link(&context, &entry))), None),
        Err(error) if error.status.is_client_error() => (None, Some(error.message)),
        Err(error) => return Err(error.into()),
    };
    context.current_url = context.build_link("/credits");
    render_page(&CreditsPage { error_message, confirmation, ..load_page(context, &Scope::AllAccounts, entry).await? })
}

async fn load_page(context: PageContext, scope: &Scope, entry: NewCredit) -> Result<CreditsPage, PageError> {
    let app = &context.app;
    let (entries, mut holds) = tokio::try_join!(app.credits.list_credits(scope), app.holds.list_open_holds(scope))?;
    let catalog = context.app.pipeline.catalog();
    holds.iter_mut().for_each(|hold| hold.redact_model(&context.grant.scope, &catalog));
    let currencies = catalog.list_currencies().iter().map(ToString::to_string).collect();
    Ok(CreditsPage {
        balances: app.balances.list_balances(scope).await?,
        entries,
        holds,
        form: context.is_admin().then_some((entry, currencies)),
        error_message: None,
        confirmation: None,
        tz: context.app.settings.timezone.clone(),
        current_url: context.current_url,
        layout: context.layout,
    })
}
