//! Options that several commands share.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use jiff::tz::TimeZone;
use meterbook_auth::Scope;
use meterbook_billing::ClosingStore;
use meterbook_ingest::CatalogSource;
use meterbook_pricing::Catalog;
use meterbook_query::{Dimension, Interval, QueryParams, Selection};
use meterbook_storage::Store;

use crate::filter_flags::FilterFlags;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Store")]
pub struct StoreOptions {
    /// The directory of the embedded ClickHouse and the admin key [default: ~/.local/share/meterbook]
    #[arg(long, env = "METERBOOK_DATA_DIR", value_name = "DIRECTORY")]
    pub data_dir: Option<PathBuf>,
    /// A ClickHouse server's HTTP address, instead of the embedded one, such as https://user:password@host:8443
    #[arg(long, env = "METERBOOK_CLICKHOUSE_URL", hide_env_values = true, value_name = "URL")]
    pub clickhouse_url: Option<String>,
    /// The ClickHouse user, if the URL has none
    #[arg(long, env = "METERBOOK_CLICKHOUSE_USER", value_name = "USER")]
    pub clickhouse_user: Option<String>,
    /// The ClickHouse password, if the URL has none
    #[arg(long, env = "METERBOOK_CLICKHOUSE_PASSWORD", hide_env_values = true, value_name = "PASSWORD")]
    pub clickhouse_password: Option<String>,
    /// The database, which is created if it is missing
    #[arg(long, env = "METERBOOK_CLICKHOUSE_DATABASE", default_value = "meterbook", value_name = "NAME")]
    pub clickhouse_database: String,
    /// A local libchdb to use instead of downloading it
    #[arg(long, env = "METERBOOK_ENGINE_LIBRARY", value_name = "FILE")]
    pub engine_library: Option<PathBuf>,
    /// The embedded engine's memory limit in MiB [default: half of the machine's memory]
    #[arg(long, env = "METERBOOK_ENGINE_MEMORY_MIB", value_name = "MIB", value_parser = clap::value_parser!(u32).range(512..))]
    pub engine_memory_mib: Option<u32>,
}

impl StoreOptions {
    pub fn resolve_data_directory(&self) -> anyhow::Result<PathBuf> {
        self.data_dir.clone().map_or_else(|| get_user_data_directory("meterbook"), Ok)
    }

    /// Identifies the store in messages. Omits the URL, which may contain a password.
    pub fn format_location(&self) -> anyhow::Result<String> {
        Ok(match self.clickhouse_url {
            Some(_) => format!("the server's database {}", self.clickhouse_database),
            None => self.resolve_data_directory()?.display().to_string(),
        })
    }
}

pub fn get_user_data_directory(name: &str) -> anyhow::Result<PathBuf> {
    Ok(dirs::data_local_dir().context("the user has no home directory; set --data-dir")?.join(name))
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Prices")]
pub struct PricesOptions {
    /// A price catalog in TOML [default: the store's last used catalog, or else the bundled list prices]
    #[arg(long, env = "METERBOOK_PRICES", value_name = "FILE")]
    pub prices: Option<PathBuf>,
}

impl PricesOptions {
    pub fn open_catalog_source(&self) -> anyhow::Result<CatalogSource> {
        Ok(CatalogSource::from_path(self.prices.as_deref())?)
    }

    pub fn load_without_store(&self) -> anyhow::Result<Catalog> {
        Ok(Arc::unwrap_or_clone(self.open_catalog_source()?.load_without_store()))
    }
}

/// Replaces the help of `--prices` on a command that opens no store.
pub fn set_storeless_prices_help(prices: clap::Arg) -> clap::Arg {
    prices.help("A price catalog in TOML [default: the bundled list prices]")
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Time")]
pub struct TimeZoneOptions {
    /// The time zone of day and month boundaries [default: that of `serve`, or else of the last closing, or else UTC]
    #[arg(long, env = "METERBOOK_TIMEZONE", value_name = "ZONE", value_parser = parse_time_zone)]
    timezone: Option<TimeZone>,
}

impl TimeZoneOptions {
    pub async fn resolve_time_zone(&self, store: &Store) -> anyhow::Result<TimeZone> {
        match &self.timezone {
            Some(zone) => Ok(zone.clone()),
            None => Ok(ClosingStore::new(store).get_time_zone().await?),
        }
    }
}

pub fn parse_time_zone(name: &str) -> Result<TimeZone, &'static str> {
    TimeZone::get(name)
        .ok()
        .filter(|zone| zone.iana_name().is_some())
        .ok_or("expected a time zone such as UTC or Europe/Berlin")
}

/// The filters of the API, under the same names.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct FilterOptions {
    /// The inclusive start: a timestamp, or a date for its midnight [default: 30 days before --to]
    #[arg(long, env = "METERBOOK_FILTER_FROM")]
    from: Option<String>,
    /// The exclusive end [default: the next midnight]
    #[arg(long, env = "METERBOOK_FILTER_TO")]
    to: Option<String>,
    /// A month such as 2026-10, instead of --from and --to
    #[arg(long, env = "METERBOOK_MONTH")]
    month: Option<String>,
    /// The time zone of this query only [default: --timezone]
    #[arg(long, env = "METERBOOK_TZ")]
    tz: Option<String>,
    #[command(flatten)]
    filters: FilterFlags,
    #[command(flatten)]
    pub time_zone: TimeZoneOptions,
}

impl FilterOptions {
    fn to_query_params(&self) -> QueryParams {
        let period = [("from", &self.from), ("to", &self.to), ("month", &self.month), ("tz", &self.tz)];
        let period = period.into_iter().filter_map(|(name, value)| Some((name, value.clone()?)));
        period.chain(self.filters.0.iter().cloned()).collect()
    }

    pub async fn build_selection(&self, store: &Store) -> anyhow::Result<Selection> {
        Ok(Selection::from_query_params(
            &mut self.to_query_params(),
            Scope::AllAccounts,
            &self.time_zone.resolve_time_zone(store).await?,
        )?)
    }

    /// Like `build_selection`, but the period defaults to all time.
    pub async fn build_selection_or_all_time(&self, store: &Store) -> anyhow::Result<Selection> {
        Ok(Selection::from_query_params_or_all_time(
            &mut self.to_query_params(),
            Scope::AllAccounts,
            &self.time_zone.resolve_time_zone(store).await?,
        )?)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Grouping")]
pub struct GroupingOptions {
    #[arg(long, env = "METERBOOK_GROUP_BY", value_name = "LIST", help = format_group_by_help())]
    group_by: Option<String>,
    /// Split each group by time interval
    #[arg(long, env = "METERBOOK_INTERVAL", value_parser = Interval::NAMES.map(|(name, _)| name))]
    interval: Option<String>,
}

fn format_group_by_help() -> String {
    let names: Vec<String> = Dimension::ALL.iter().map(Dimension::name).collect();
    format!("`none`, or a comma-separated list of {} and tag:KEY [default: model]", names.join(", "))
}

impl GroupingOptions {
    /// Converts these options, `filter` and `extra_params` to the API's query parameters.
    pub fn to_query_params<const N: usize>(
        &self,
        filter: &FilterOptions,
        extra_params: [(&str, &Option<String>); N],
    ) -> QueryParams {
        let options = [("group_by", &self.group_by), ("interval", &self.interval)].into_iter().chain(extra_params);
        let pairs = options.filter_map(|(name, value)| Some((name.to_owned(), value.clone()?)));
        filter.to_query_params().pairs().iter().cloned().chain(pairs).collect()
    }
}
