//! The options that resolve ambiguous values in a table.

use std::str::FromStr;

use jiff::tz::TimeZone;

/// Each option resolves one ambiguity. Without it, a file that has that ambiguity is aborted.
#[derive(Clone, Default)]
pub struct TableOptions {
    pub time_zone: Option<TimeZone>,
    pub date_order: Option<DateOrder>,
    pub decimal_mark: Option<DecimalMark>,
    pub input_tokens: Option<InputTokens>,
}

/// The parsed string is not in the option's `NAMES`.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("unknown value {0:?}")]
pub struct UnknownOptionValue(String);

/// Defines an enum, its `NAMES` and its `FromStr` from one list of `Variant = (name, description)`.
macro_rules! define_option_enum {
    ($(#[$attribute:meta])* $option:ident { $($variant:ident = ($name:literal, $description:literal),)+ }) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum $option {
            $(#[doc = $description] $variant,)+
        }

        impl $option {
            /// The names that `from_str` accepts, each with its description.
            pub const NAMES: &[(&str, &str)] = &[$(($name, $description)),+];
        }

        impl FromStr for $option {
            type Err = UnknownOptionValue;

            fn from_str(name: &str) -> Result<Self, Self::Err> {
                match name {
                    $($name => Ok(Self::$variant),)+
                    _ => Err(UnknownOptionValue(name.to_owned())),
                }
            }
        }
    };
}

define_option_enum! {
    /// The order of day and month in a numeric date.
    DateOrder {
        DayFirst = ("day-first", "05/10/2026 is 5 October"),
        MonthFirst = ("month-first", "05/10/2026 is 10 May"),
    }
}

define_option_enum! {
    /// The character between the integer and fractional parts of a number.
    DecimalMark {
        Point = ("point", "1,234.5"),
        Comma = ("comma", "1.234,5"),
    }
}

define_option_enum! {
    /// Whether a column named `input_tokens` includes cached tokens.
    InputTokens {
        IncludesCache = ("includes-cache", "The whole prompt, as OpenAI counts it"),
        ExcludesCache = (
            "excludes-cache",
            "Only what was neither read from the cache nor written to it, as Anthropic counts it"
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn from_str_accepts_only_exact_names() {
        for (name, expected) in
            [("point", Some(DecimalMark::Point)), ("comma", Some(DecimalMark::Comma)), ("Point", None)]
        {
            assert_eq!(name.parse().ok(), expected, "{name}");
        }
    }
}
