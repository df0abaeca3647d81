//! `meterbook prices`: imports, checks and explains a catalog.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, anyhow, bail};
use comfy_table::{Table, presets};
use jiff::Timestamp;
use meterbook_pricing::{Catalog, Decimal, ItemKind, ModelPrices, PriceSource, import_prices};

use crate::options::{PricesOptions, set_storeless_prices_help};

/// Check, explain or import a price catalog
#[derive(clap::Args)]
#[command(after_help = "Example:\n  meterbook prices show claude-sonnet-4-6")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Check a catalog, and warn about likely mistakes
    #[command(after_help = "Example:\n  meterbook prices check prices.toml")]
    #[command(mut_arg("prices", set_storeless_prices_help))]
    Check {
        /// The catalog, instead of --prices
        file: Option<PathBuf>,
        #[command(flatten)]
        prices: PricesOptions,
    },
    /// Show what a model costs, with its fallbacks and rules
    #[command(after_help = "Example:\n  meterbook prices show gpt-5.4 --prices prices.toml --account acme")]
    #[command(mut_arg("prices", set_storeless_prices_help))]
    Show {
        /// The model name, as an event would send it
        model: String,
        /// Apply this account's plan
        #[arg(long, env = "METERBOOK_ACCOUNT")]
        account: Option<String>,
        /// A date or an RFC 3339 time [default: now]
        #[arg(long, env = "METERBOOK_AT", value_parser = parse_instant)]
        at: Option<Timestamp>,
        #[command(flatten)]
        prices: PricesOptions,
    },
    /// Convert the JSON price list of genai-prices or LiteLLM, and list what a catalog cannot express
    #[command(
        after_help = "Example:\n  meterbook prices import price-list.json --provider openai,anthropic > prices.toml"
    )]
    Import {
        /// The price list, or - for standard input
        file: PathBuf,
        /// Import only these providers, by their names in the price list
        #[arg(long, env = "METERBOOK_IMPORT_PROVIDER", value_delimiter = ',')]
        provider: Vec<String>,
    },
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let text = match args.action {
        Action::Check { file, prices } => {
            format_check_report(&PricesOptions { prices: file.or(prices.prices) }.load_without_store()?)
        }
        Action::Show { model, account, at, prices } => format_model_prices(
            &prices.load_without_store()?,
            &model,
            account.as_deref(),
            at.unwrap_or_else(Timestamp::now),
        )?,
        Action::Import { file, provider } => import_price_list(&file, &provider)?,
    };
    io::stdout().write_all(text.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

fn parse_instant(text: &str) -> Result<Timestamp, &'static str> {
    let instant = text.parse().or_else(|_| format!("{text}T00:00:00Z").parse());
    instant.map_err(|_| "expected a date such as 2026-10-05, or a time such as 2026-10-05T09:30:00Z")
}

fn read_input(file: &Path) -> anyhow::Result<String> {
    let text = if file == Path::new("-") { io::read_to_string(io::stdin()) } else { fs::read_to_string(file) };
    text.with_context(|| format!("cannot read {}", file.display()))
}

fn import_price_list(file: &Path, providers: &[String]) -> anyhow::Result<String> {
    let imported = import_prices(&read_input(file)?, providers)
        .map_err(|error| anyhow!("cannot import {}: {error}", file.display()))?;
    let mut stderr = io::stderr().lock();
    for omission in &imported.omissions {
        writeln!(stderr, "{omission}")?;
    }
    writeln!(stderr, "Models imported: {}. Omissions: {}.", imported.models, imported.omissions.len())?;
    Ok(imported.toml)
}

fn format_check_report(catalog: &Catalog) -> String {
    let (file_count, bundled_count) =
        (catalog.count_models(PriceSource::File), catalog.count_models(PriceSource::Bundle));
    let plan_count = catalog.count_plans();
    let mut lines = vec![format!(
        "The catalog is valid. Models: {file_count} of its own and {bundled_count} bundled. Plans: {plan_count}."
    )];
    if file_count + bundled_count == 0 {
        lines.push("Every request will be unpriced. Add [[models]], or bundled = true.".to_owned());
    }
    for model in catalog.list_prices(None, Timestamp::now().as_millisecond()) {
        if model.source == PriceSource::File {
            lines.extend(list_warnings(&model).into_iter().map(|warning| format!("{}: {warning}", model.id)));
        }
    }
    lines.join("\n") + "\n"
}

/// Describes the prices of `model` that are valid but probably mistakes.
fn list_warnings(model: &ModelPrices) -> Vec<String> {
    let card = &model.card;
    let (input, mut warnings) = (card.get_rate(ItemKind::Input), Vec::new());
    if !input.is_zero() && input < Decimal::new(1, 3) {
        warnings.push(format!("input is {input}, which looks like a price per token; prices are per million tokens"));
    }
    if card.fallbacks.contains(&ItemKind::CacheRead) && !card.get_rate(ItemKind::Output).is_zero() {
        warnings.push("there is no cache_read price, so cached tokens cost as much as input".to_owned());
    }
    if card.get_rate(ItemKind::CacheRead) > input {
        warnings.push("cache_read costs more than input".to_owned());
    }
    for rule in &model.rules {
        let is_unchanged = |kind| rule.rates.get(&kind) == Some(&card.get_rate(kind));
        if rule.conditions.contains("prompt above")
            && !is_unchanged(ItemKind::Input)
            && is_unchanged(ItemKind::CacheRead)
        {
            warnings.push(format!("the rule for {} changes input but not cache_read", rule.conditions));
        }
    }
    warnings.extend(card.unexpressed_charges.iter().map(|charge| format!("costs leave out {charge}")));
    warnings
}

fn format_model_prices(catalog: &Catalog, name: &str, account: Option<&str>, at: Timestamp) -> anyhow::Result<String> {
    let Some(model) = catalog.get_model_prices(name, account, at.as_millisecond()) else {
        if catalog.contains_model(name) {
            bail!("{name} is unpriced at {at}: the plan's currency has no exchange rate that early");
        }
        let models = catalog.list_prices(None, at.as_millisecond());
        let normalize_name = |name: &str| name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
        let (requested, ids) = (normalize_name(name), models.iter().map(|model| model.id.as_str()));
        let mut similar_ids: Vec<&str> = ids
            .filter(|id| normalize_name(id).contains(&requested) || requested.contains(&normalize_name(id)))
            .collect();
        similar_ids.sort_by_key(|id| id.len().abs_diff(name.len()));
        similar_ids.truncate(8);
        let hint =
            if similar_ids.is_empty() { String::new() } else { format!(". Similar names: {}", similar_ids.join(", ")) };
        bail!(
            "the catalog has no model {name:?}, so its requests are unpriced until it is added to the --prices file{hint}"
        );
    };
    let card = &model.card;
    let mut lines = vec![format!("{}, from the {}", model.id, model.source.as_str())];
    let mut push_list = |label: &str, items: &[String]| {
        lines.extend((!items.is_empty()).then(|| format!("{label}: {}", items.join("; "))));
    };
    push_list("Aliases", &model.aliases);
    push_list("Rules in force", &card.rules);
    push_list("Left out of costs", &card.unexpressed_charges);
    if !card.plan.is_empty() {
        let to_percent = |fraction: Decimal| (fraction * Decimal::ONE_HUNDRED).normalize();
        let (markup, discount) = (to_percent(card.markup), to_percent(card.discount));
        lines.push(format!(
            "Plan {}: a markup of {markup}% is in these rates, and {discount}% comes off the total",
            card.plan
        ));
    }
    if let (Some(rate), Some(original)) = (card.exchange_rate, card.original_currency) {
        lines.push(format!("Exchange rate: 1 {original} = {rate} {}", card.currency));
    }
    lines.push(format!("\n{} per million tokens, or per unit for fees:\n{}", card.currency, format_rate_table(&model)));
    Ok(lines.join("\n") + "\n")
}

fn format_rate_table(model: &ModelPrices) -> String {
    let card = &model.card;
    let is_shown = |&kind: &ItemKind| match kind {
        ItemKind::WebSearch | ItemKind::PerRequest => {
            model.rules.iter().map(|rule| &rule.rates).chain([&card.rates]).any(|rates| !rates[&kind].is_zero())
        }
        ItemKind::AudioInput | ItemKind::AudioCacheRead | ItemKind::AudioOutput => !card.fallbacks.contains(&kind),
        _ => true,
    };
    let kinds: Vec<ItemKind> = ItemKind::ALL.into_iter().filter(is_shown).collect();
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(["when"].into_iter().chain(kinds.iter().map(|kind| kind.as_str())));
    let base_rates = kinds
        .iter()
        .map(|kind| format!("{}{}", card.get_rate(*kind), if card.fallbacks.contains(kind) { "*" } else { "" }));
    table.add_row(["usually".to_owned()].into_iter().chain(base_rates));
    for rule in &model.rules {
        table.add_row(
            [rule.conditions.clone()].into_iter().chain(kinds.iter().map(|kind| rule.rates[kind].to_string())),
        );
    }
    let has_fallback = kinds.iter().any(|kind| card.fallbacks.contains(kind));
    table.trim_fmt() + if has_fallback { "\n\n* The catalog states no price, so a fallback applies." } else { "" }
}
