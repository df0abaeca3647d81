//! Plans and exchange rates: the discount, markup and billing currency of an account at a given time.

use foldhash::HashMap;
use rust_decimal::Decimal;

use super::conditions::Period;
use super::models::{Model, PriceSchedule};
use super::table_reader::{Result, TableReader};
use crate::unit_prices::{MAX_DISCOUNT_SCALE, MAX_RATE};
use crate::{Currency, PricingTerms};

const MAX_MARKUP: Decimal = Decimal::ONE_THOUSAND;

/// Resolves a model name to its index in the catalog.
type ModelLookup<'a> = &'a dyn Fn(&str) -> Option<usize>;

#[derive(Debug, Clone)]
pub(super) struct Plan {
    pub id: String,
    pub period: Period,
    pub discount: Decimal,
    pub markup: Decimal,
    pub currency: Option<Currency>,
    /// Plan-specific prices, keyed by the model's index in the catalog.
    pub negotiated_prices: HashMap<usize, PriceSchedule>,
}

#[derive(Debug, Clone)]
pub(super) struct ExchangeRate {
    from: i64,
    pub rate: Decimal,
}

/// The plans and exchange rates of a catalog. `by_id`, `by_account` and `defaults` hold indexes into `entries`. The
/// plans under one key never overlap in time.
#[derive(Debug, Clone, Default)]
pub(super) struct PlanSet {
    pub entries: Vec<Plan>,
    by_id: HashMap<String, Vec<usize>>,
    by_account: HashMap<String, Vec<usize>>,
    defaults: Vec<usize>,
    /// Keyed by base and quote currency, and sorted by start time.
    exchange_rates: HashMap<(Currency, Currency), Vec<ExchangeRate>>,
}

impl PlanSet {
    pub(super) fn from_tables(
        tables: Vec<TableReader<'_>>,
        exchange_rates: Vec<TableReader<'_>>,
        models: &[Model],
        find_model: ModelLookup<'_>,
    ) -> Result<PlanSet> {
        let mut plans = PlanSet::default();
        exchange_rates.into_iter().try_for_each(|table| plans.add_exchange_rate(table))?;
        let mut max_prices: HashMap<Currency, Decimal> = HashMap::default();
        for model in models.iter().filter(|_| !tables.is_empty()) {
            let price = max_prices.entry(model.currency).or_default();
            *price = model.prices.find_max_price().max(*price);
        }
        for mut table in tables {
            plans.add_plan(&mut table, find_model)?;
            let plan = &plans.entries[plans.entries.len() - 1];
            let negotiated_prices =
                plan.negotiated_prices.iter().map(|(&model, prices)| (models[model].currency, prices.find_max_price()));
            for (currency, price) in
                max_prices.iter().map(|(&currency, &price)| (currency, price)).chain(negotiated_prices)
            {
                plans
                    .check_converted_price(plan, currency, price)
                    .map_err(|message| table.build_error("currency", message))?;
            }
        }
        Ok(plans)
    }

    fn add_exchange_rate(&mut self, mut table: TableReader<'_>) -> Result<()> {
        let (base, quote) = (table.read_parsed("base")?, table.read_parsed("quote")?);
        let (rate, from) = (table.read_decimal("rate", MAX_RATE)?, table.read_instant("from")?.unwrap_or(i64::MIN));
        table.reject_unknown_keys()?;
        let (base, quote) = (table.require_value("base", base)?, table.require_value("quote", quote)?);
        let rate = table.require_value("rate", rate)?;
        if rate.is_zero() || base == quote {
            return Err(table.build_error("rate", "an exchange rate must be above zero, and between two currencies"));
        }
        let rates = self.exchange_rates.entry((base, quote)).or_default();
        match rates.binary_search_by_key(&from, |entry| entry.from) {
            Ok(_) => {
                return Err(table.build_error("from", format!("{base} to {quote} already has a rate from this time")));
            }
            Err(index) => rates.insert(index, ExchangeRate { from, rate }),
        }
        Ok(())
    }

    fn add_plan(&mut self, table: &mut TableReader<'_>, find_model: ModelLookup<'_>) -> Result<()> {
        let (id, accounts, is_default) =
            (table.read_string("id")?, table.read_strings("accounts")?, table.read_bool("default")?);
        let period = Period::from_table(table)?;
        let discount = table.read_decimal("discount", Decimal::ONE)?.unwrap_or_default();
        let markup = table.read_decimal("markup", MAX_MARKUP)?.unwrap_or_default();
        let currency = table.read_parsed("currency")?;
        let negotiated_prices = read_negotiated_prices(table.read_tables("models")?, find_model)?;
        table.reject_unknown_keys()?;
        let id = table.require_value("id", id)?;
        if discount.scale() > MAX_DISCOUNT_SCALE {
            return Err(
                table.build_error("discount", format!("discount has more than {MAX_DISCOUNT_SCALE} decimal places"))
            );
        }

        let (entries, index) = (&self.entries, self.entries.len());
        let register_plan = |indexes: &mut Vec<usize>| {
            let mut others = indexes.iter().filter_map(|&other| entries.get(other));
            let overlapping_id = others.find(|other| other.period.overlaps(period)).map(|other| &other.id);
            indexes.push(index);
            overlapping_id
        };
        if register_plan(self.by_id.entry(id.to_owned()).or_default()).is_some() {
            return Err(table.build_error("id", format!("there is already a plan {id:?} for some of this time")));
        }
        if let Some(other) = is_default.then(|| register_plan(&mut self.defaults)).flatten() {
            return Err(
                table.build_error("default", format!("plans {other:?} and {id:?} are both the default at once"))
            );
        }
        for account in accounts.into_iter().flatten() {
            if let Some(other) = register_plan(self.by_account.entry(account.to_owned()).or_default()) {
                let message = format!("account {account:?} is in two plans at once: {other:?} and {id:?}");
                return Err(table.build_error("accounts", message));
            }
        }
        self.entries.push(Plan { id: id.to_owned(), period, discount, markup, currency, negotiated_prices });
        Ok(())
    }

    /// Checks that `plan` has an exchange rate for `currency`, and that the converted `price` cannot overflow a cost.
    fn check_converted_price(
        &self,
        plan: &Plan,
        currency: Currency,
        price: Decimal,
    ) -> std::result::Result<(), String> {
        let exchange_rate = match plan.currency.filter(|&quote| quote != currency) {
            None => Decimal::ONE,
            Some(quote) => {
                let rates = self.get_exchange_rates(currency, quote).iter().map(|entry| entry.rate);
                rates.max().ok_or_else(|| {
                    format!(
                        "plan {:?} needs [[exchange_rates]] with base = \"{currency}\" and quote = \"{quote}\"",
                        plan.id
                    )
                })?
            }
        };
        if price * (Decimal::ONE + plan.markup) * exchange_rate > MAX_RATE {
            return Err(format!("plan {:?} takes a price of {price} {currency} past the limit of {MAX_RATE}", plan.id));
        }
        Ok(())
    }

    fn get_exchange_rates(&self, base: Currency, quote: Currency) -> &[ExchangeRate] {
        self.exchange_rates.get(&(base, quote)).map_or(&[], Vec::as_slice)
    }

    /// Returns the rate in effect at `at_ms`.
    pub(super) fn find_exchange_rate(&self, base: Currency, quote: Currency, at_ms: i64) -> Option<Decimal> {
        let rates = self.get_exchange_rates(base, quote);
        rates[..rates.partition_point(|entry| entry.from <= at_ms)].last().map(|entry| entry.rate)
    }

    /// Returns the applicable plan's index, and whether `terms.plan` names a plan that does not exist at that time.
    #[inline]
    pub(super) fn find_plan(&self, terms: &PricingTerms<'_>) -> (Option<usize>, bool) {
        if self.entries.is_empty() {
            return (None, false);
        }
        let find_active = |indexes: &Vec<usize>| {
            indexes.iter().copied().find(|&index| self.entries[index].period.contains(terms.timestamp_ms))
        };
        let requested_plan =
            if terms.plan.is_empty() { None } else { self.by_id.get(terms.plan).and_then(find_active) };
        let assigned_plan = requested_plan.or_else(|| self.by_account.get(terms.account).and_then(find_active));
        (assigned_plan.or_else(|| find_active(&self.defaults)), requested_plan.is_none() && !terms.plan.is_empty())
    }
}

fn read_negotiated_prices(
    tables: Vec<TableReader<'_>>,
    find_model: ModelLookup<'_>,
) -> Result<HashMap<usize, PriceSchedule>> {
    let mut negotiated_prices = HashMap::default();
    for mut table in tables {
        let (id, prices) = (table.read_string("id")?, PriceSchedule::from_table(&mut table)?);
        table.reject_unknown_keys()?;
        let id = table.require_value("id", id)?;
        let model =
            find_model(id).ok_or_else(|| table.build_error("id", format!("the catalog has no model {id:?}")))?;
        if negotiated_prices.insert(model, prices).is_some() {
            return Err(table.build_error("id", format!("this plan already has prices for {id:?}")));
        }
    }
    Ok(negotiated_prices)
}
