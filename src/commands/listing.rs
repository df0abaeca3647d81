//! Options and table output shared by the commands that list rows by account.

use meterbook_auth::Scope;
use serde::Serialize;

use crate::options::StoreOptions;
use crate::terminal::{print_json, print_table};

pub struct TableLayout {
    pub header: &'static [&'static str],
    /// Columns from this one on are aligned right.
    pub first_numeric_column: usize,
    /// Printed to standard error instead of an empty table.
    pub empty_message: &'static str,
}

impl TableLayout {
    pub fn print_rows<T>(&self, rows: &[T], format_row: impl Fn(&T) -> Vec<String>) -> std::io::Result<()> {
        if rows.is_empty() {
            eprintln!("{}", self.empty_message);
            return Ok(());
        }
        print_table(self.header, self.first_numeric_column, rows.iter().map(format_row))
    }
}

#[derive(clap::Args)]
pub struct ListOptions {
    /// Only this account
    #[arg(long, env = "METERBOOK_FILTER_ACCOUNT")]
    account: Option<String>,
    /// Print the API's JSON instead of a table
    #[arg(long, env = "METERBOOK_JSON")]
    pub json: bool,
    #[command(flatten)]
    pub store: StoreOptions,
}

impl ListOptions {
    pub fn to_scope(&self) -> Scope {
        self.account.clone().map_or(Scope::AllAccounts, Scope::Account)
    }

    pub fn print_rows<T: Serialize>(
        &self,
        rows: &[T],
        layout: &TableLayout,
        format_row: impl Fn(&T) -> Vec<String>,
    ) -> std::io::Result<()> {
        if self.json {
            return print_json(&std::collections::BTreeMap::from([("data", rows)]));
        }
        layout.print_rows(rows, format_row)
    }
}
