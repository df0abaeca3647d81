//! Keeps the environment from changing the scope of a command silently, in either direction.
//!
//! No variable is both a default and a filter. `METERBOOK_ACCOUNT` is the default account of `import`, so the filter
//! `--account` reads `METERBOOK_FILTER_ACCOUNT`. If only the former is set, the intended scope is unknown and the command
//! fails: applying the variable could narrow a report, and ignoring it could widen a repricing or a customer's export.

use anyhow::bail;
use clap::parser::ValueSource;
use clap::{ArgMatches, Command};
use meterbook_query::FILTERS;

/// Marks the variable of a filter whose option name is a default in another command.
const FILTER_PREFIX: &str = "METERBOOK_FILTER_";
/// The variables that narrow a command but have neither the prefix nor an entry in [`FILTERS`].
const OTHER_FILTER_VARIABLES: [&str; 4] =
    ["METERBOOK_CODE", "METERBOOK_MONTH", "METERBOOK_ORIGIN", "METERBOOK_STATEMENT"];

/// Fails if the scope of the invoked subcommand is ambiguous. Prints each filter that a variable supplies to stderr.
pub fn check_filter_variables(command: &Command, matches: &ArgMatches) -> anyhow::Result<()> {
    if let Some((name, matches)) = matches.subcommand()
        && let Some(subcommand) = command.find_subcommand(name)
    {
        return check_filter_variables(subcommand, matches);
    }
    for argument in command.get_arguments() {
        let (Some(variable), Some(flag)) = (argument.get_env().and_then(|name| name.to_str()), argument.get_long())
        else {
            continue;
        };
        let default_variable = variable.strip_prefix(FILTER_PREFIX).map(|suffix| format!("METERBOOK_{suffix}"));
        let is_filter = default_variable.is_some()
            || OTHER_FILTER_VARIABLES.contains(&variable)
            || FILTERS.iter().any(|filter| filter.environment_variable == variable);
        if !is_filter {
            continue;
        }
        let source = matches.value_source(argument.get_id().as_str());
        if source == Some(ValueSource::EnvVariable) {
            let value = std::env::var_os(variable).unwrap_or_default();
            eprintln!("Filtering by --{flag} {value:?}, from {variable}.");
        } else if source.is_none()
            && let Some(default_variable) = default_variable
            && let Some(value) = std::env::var_os(&default_variable)
        {
            bail!(
                "{default_variable} is set to {value:?}, but it is a default for other commands and does not filter \
                 this one.\nTo filter, pass --{flag} or set {variable}. To run without this filter, unset it: \
                 env -u {default_variable} meterbook ..."
            );
        }
    }
    Ok(())
}
