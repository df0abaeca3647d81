//! The lease owner's in-memory balances and open holds. No I/O.

use std::collections::BTreeMap;

use meterbook_auth::Scope;
use meterbook_pricing::Money;
use meterbook_storage::ServiceError;

use super::hold::{Hold, HoldError, InsufficientBalance};
use super::row::HoldWatermarks;
use crate::credits::AccountAmounts;

/// The funds of each account and currency, and the holds that reserve part of them.
#[derive(Default)]
pub(super) struct BalanceCache {
    /// Credits minus spend.
    funds: AccountAmounts,
    held: AccountAmounts,
    /// Keyed by request id and account.
    open_holds: BTreeMap<(String, String), Hold>,
    newest_us: i64,
    oldest_open_us: i64,
}

impl BalanceCache {
    pub fn new(holds: Vec<Hold>, watermarks: HoldWatermarks) -> Self {
        let HoldWatermarks { created_us: newest_us, oldest_open_us } = watermarks;
        let mut cache = Self { newest_us, oldest_open_us, ..Self::default() };
        holds.into_iter().for_each(|hold| cache.insert_hold(hold));
        cache
    }

    pub fn set_funds(&mut self, funds: AccountAmounts) {
        self.funds = funds;
    }

    /// Returns the open hold for `requested`, and whether it is new. Repeating a request reserves nothing more.
    pub fn reserve_hold(&mut self, requested: &Hold, now_us: i64) -> Result<(Hold, bool), HoldError> {
        if let Some(open) = self.open_holds.get(&build_key(requested)) {
            if (&open.model, open.input_tokens, open.max_tokens)
                == (&requested.model, requested.input_tokens, requested.max_tokens)
            {
                return Ok((open.clone(), false));
            }
            return Err(ServiceError::Conflict(format!(
                "the `request_id` {:?} has an open hold with other content: {} input and {} output tokens, for {} {}",
                open.request_id, open.input_tokens, open.max_tokens, open.amount, open.currency
            ))
            .into());
        }
        let (balance, Hold { currency, amount, .. }) = (self.get_balance(requested), requested);
        if balance < *amount {
            let shortfall = *amount - balance;
            return Err(HoldError::InsufficientBalance(InsufficientBalance {
                currency: *currency,
                amount: *amount,
                balance,
                shortfall,
            }));
        }
        // `created_us` identifies a hold in the store, so it must increase even if the clock does not.
        self.newest_us = now_us.max(self.newest_us + 1);
        let hold = Hold { created_us: self.newest_us, oldest_open_us: self.oldest_open_us, ..requested.clone() };
        self.insert_hold(hold.clone());
        Ok((hold, true))
    }

    fn get_balance(&self, hold: &Hold) -> Money {
        let key = hold.account_currency();
        let [funds, held] = [&self.funds, &self.held].map(|amounts| amounts.get(&key).copied().unwrap_or_default());
        funds - held
    }

    fn insert_hold(&mut self, hold: Hold) {
        *self.held.entry(hold.account_currency()).or_default() += hold.amount;
        // An insert whose outcome was unknown can leave two rows for one request.
        if let Some(replaced) = self.open_holds.insert(build_key(&hold), hold) {
            *self.held.entry(replaced.account_currency()).or_default() -= replaced.amount;
        }
    }

    pub fn find_hold(&self, scope: &Scope, request_id: &str) -> Result<Hold, ServiceError> {
        let from_id = self.open_holds.range((request_id.to_owned(), String::new())..).map(|(_, hold)| hold);
        let with_id = from_id.take_while(|hold| hold.request_id == request_id);
        Hold::require_single(request_id, with_id.filter(|hold| scope.require_account(&hold.account).is_ok()).cloned())
    }

    /// Returns whether `hold` was still open. A later hold with the same request id is kept.
    pub fn remove_hold(&mut self, hold: &Hold) -> bool {
        let key = build_key(hold);
        let is_open = self.open_holds.get(&key).is_some_and(|open| open.created_us == hold.created_us);
        if is_open {
            self.open_holds.remove(&key);
            *self.held.entry(hold.account_currency()).or_default() -= hold.amount;
        }
        is_open
    }

    /// Advances `oldest_open_us`, before which no open hold was created, and returns it with the open holds.
    pub fn snapshot_open_holds(&mut self) -> (Vec<Hold>, i64) {
        self.oldest_open_us = self.open_holds.values().map(|hold| hold.created_us).fold(self.newest_us, i64::min);
        (self.open_holds.values().cloned().collect(), self.oldest_open_us)
    }
}

fn build_key(hold: &Hold) -> (String, String) {
    (hold.request_id.clone(), hold.account.clone())
}

#[cfg(test)]
mod tests {
    use meterbook_pricing::Currency;

    use super::*;

    /// Returns a cache in which `acme` and `globex` have 10 USD each.
    fn create_cache() -> BalanceCache {
        let mut cache = BalanceCache::default();
        cache.set_funds(["acme", "globex"].map(|name| ((name.into(), Currency::USD), "10".parse().unwrap())).into());
        cache
    }

    #[test]
    fn reserve_hold_never_exceeds_the_balance() {
        let mut cache = create_cache();
        for (account, request_id, amount, expected) in [
            ("acme", "a", "6", "new"),
            ("acme", "a", "6", "repeated"),
            ("acme", "b", "5", "shortfall 1"),
            ("acme", "b", "4", "new"),
            ("acme", "c", "0.01", "shortfall 0.01"),
            ("globex", "a", "10", "new"),
            ("unknown", "a", "2", "shortfall 2"),
        ] {
            let actual = match cache.reserve_hold(&Hold::for_test(account, request_id, amount), 1) {
                Ok((_, is_new)) => if is_new { "new" } else { "repeated" }.to_owned(),
                Err(HoldError::InsufficientBalance(error)) => format!("shortfall {}", error.shortfall),
                Err(error) => error.to_string(),
            };
            assert_eq!(actual, expected, "{account} {request_id} {amount}");
        }
        let changed = Hold { max_tokens: 2, ..Hold::for_test("acme", "a", "6") };
        assert!(matches!(cache.reserve_hold(&changed, 1), Err(HoldError::Service(ServiceError::Conflict(_)))));
    }

    #[test]
    fn remove_hold_frees_the_amount_and_keeps_a_later_hold_with_the_same_id() {
        let (mut cache, requested) = (create_cache(), Hold::for_test("acme", "a", "10"));
        let (first, _) = cache.reserve_hold(&requested, 100).unwrap();
        assert!(cache.remove_hold(&first));
        // The clock has moved backwards.
        let (second, is_new) = cache.reserve_hold(&requested, 50).unwrap();
        assert_eq!((second.created_us, is_new), (101, true));
        assert!(!cache.remove_hold(&first));
        assert_eq!(cache.get_balance(&requested), Money::ZERO);
        assert_eq!(cache.snapshot_open_holds().1, 101);
    }

    #[test]
    fn find_hold_requires_one_match_within_the_scope() {
        let mut cache = create_cache();
        for account in ["acme", "globex"] {
            cache.reserve_hold(&Hold::for_test(account, "a", "1"), 1).unwrap();
        }
        assert_eq!(cache.find_hold(&Scope::Account("globex".into()), "a").unwrap().account, "globex");
        assert!(matches!(cache.find_hold(&Scope::AllAccounts, "a"), Err(ServiceError::Conflict(_))));
        assert!(matches!(cache.find_hold(&Scope::AllAccounts, "b"), Err(ServiceError::NotFound(_))));
    }
}
