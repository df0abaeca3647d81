//! The accounts that a caller may access. Every read of account data is restricted by a [`Scope`].

use meterbook_storage::{ServiceError, Sql};

/// The accounts whose requests the caller may read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    AllAccounts,
    /// A customer: one account, with no access to providers, their costs, raw usage or a markup.
    Account(String),
}

impl Scope {
    pub fn is_customer(&self) -> bool {
        matches!(self, Self::Account(_))
    }

    pub fn account(&self) -> Option<&str> {
        match self {
            Self::AllAccounts => None,
            Self::Account(account) => Some(account),
        }
    }

    /// Fails if `account` is outside this scope.
    pub fn require_account(&self, account: &str) -> Result<(), ServiceError> {
        match self.account() {
            Some(bound_account) if bound_account != account => {
                Err(ServiceError::Forbidden("this key is bound to another `account`".into()))
            }
            _ => Ok(()),
        }
    }

    /// Fails for a customer, with a message that names `feature`.
    pub fn require_operator(&self, feature: &str) -> Result<(), ServiceError> {
        if self.is_customer() {
            return Err(ServiceError::Forbidden(format!("a key that is bound to an account cannot use {feature}")));
        }
        Ok(())
    }

    /// Returns the SQL condition for this scope, on a table with an `account` column.
    pub fn build_account_condition(&self, sql: &mut Sql) -> String {
        self.account().map_or("1".into(), |account| format!("account = {}", sql.bind_string(account)))
    }

    /// Narrows the scope to `account`, if it is given. Fails if it is outside this scope.
    pub fn restrict_to_account(self, account: Option<String>) -> Result<Self, ServiceError> {
        let Some(account) = account else { return Ok(self) };
        self.require_account(&account)?;
        Ok(Self::Account(account))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_scope(account: Option<&str>) -> Scope {
        account.map_or(Scope::AllAccounts, |account| Scope::Account(account.into()))
    }

    #[test]
    fn restrict_to_account_never_widens_the_scope() {
        for (bound_account, requested_account, expected) in [
            (None, None, Some(None)),
            (None, Some("a"), Some(Some("a"))),
            (Some("a"), None, Some(Some("a"))),
            (Some("a"), Some("a"), Some(Some("a"))),
            (Some("a"), Some("b"), None),
            (Some("a"), Some(""), None),
        ] {
            let result = create_scope(bound_account).restrict_to_account(requested_account.map(String::from));
            assert_eq!(result.ok(), expected.map(create_scope), "{bound_account:?} {requested_account:?}");
        }
    }

    #[test]
    fn require_operator_forbids_only_customers() {
        assert!(Scope::AllAccounts.require_operator("provider").is_ok());
        assert!(matches!(create_scope(Some("a")).require_operator("provider"), Err(ServiceError::Forbidden(_))));
    }

    #[test]
    fn build_account_condition_binds_the_account_as_a_parameter() {
        for (account, expected) in [(None, "1"), (Some("O'Brien"), "account = {p0:String}")] {
            assert_eq!(create_scope(account).build_account_condition(&mut Sql::default()), expected);
        }
    }
}
