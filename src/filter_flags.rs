//! One command-line flag for each filter in [`FILTERS`].

use clap::{Arg, ArgAction, ArgMatches, Command};
use meterbook_query::{FILTERS, FilterDefinition};

/// The filter flags that were passed, as query parameter names and values.
#[derive(Clone)]
pub struct FilterFlags(pub Vec<(&'static str, String)>);

impl clap::Args for FilterFlags {
    fn augment_args(command: Command) -> Command {
        command.args(FILTERS.iter().map(build_argument))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for FilterFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let pairs = FILTERS.iter().flat_map(|filter| {
            // clap has already checked that each value is UTF-8, and that a boolean is `true` or `false`.
            let values = matches.get_raw(filter.name).into_iter().flatten();
            values.map(|value| (filter.name, value.to_string_lossy().into_owned()))
        });
        Ok(Self(pairs.collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

fn build_argument(filter: &FilterDefinition) -> Arg {
    // clap requires `&'static str`. The command is built only at startup, so the leak is bounded.
    let flag: &'static str = filter.name.replace('_', "-").leak();
    let value_name: &'static str = filter.name.to_uppercase().leak();
    let argument =
        Arg::new(filter.name).long(flag).value_name(value_name).env(filter.environment_variable).help(filter.cli_help);
    if filter.is_boolean() {
        argument.value_parser(clap::value_parser!(bool)).num_args(0..=1).default_missing_value("true")
    } else {
        argument.action(ArgAction::Append)
    }
}
