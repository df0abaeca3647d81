//! Warns of a valid credit that is probably mistyped. Entries cannot be deleted, so the user confirms it first.

use std::collections::BTreeSet;
use std::fmt;

use meterbook_pricing::Currency;

#[derive(Debug)]
pub enum CreditWarning {
    UnknownAccount { account: String },
    UnexpectedCurrency { account: String, currency: Currency, expected: BTreeSet<Currency> },
}

impl fmt::Display for CreditWarning {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::UnknownAccount { account } => {
                write!(formatter, "The account {account:?} has no requests and no credits. Check its spelling.")
            }
            Self::UnexpectedCurrency { account, currency, expected } => {
                let expected = expected.iter().map(Currency::to_string).collect::<Vec<_>>().join(" and ");
                write!(
                    formatter,
                    "The account {account:?} is billed in {expected}, not in {currency}. Credits in {currency} do not \
                     pay for spend in another currency."
                )
            }
        }
    }
}
