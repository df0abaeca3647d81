//! OpenAPI descriptions of query parameters, and the parameter sets that several routes share.

use meterbook_query::{Dimension, FILTERS};
use utoipa::IntoParams;
use utoipa::openapi::path::{Parameter, ParameterBuilder, ParameterIn};
use utoipa::openapi::schema::{ArrayBuilder, ObjectBuilder, Type};
use utoipa::openapi::{RefOr, Required, Schema};

#[derive(Clone, Copy)]
pub(crate) enum ParamType {
    Text,
    /// A string parameter that may be repeated.
    TextList,
    Boolean,
    /// An integer with an inclusive minimum and maximum.
    Integer(u32, u32),
    Enum(&'static [&'static str]),
}

/// Builds the description of an optional query parameter.
pub(crate) fn describe_param(name: &str, param_type: ParamType, description: &str) -> Parameter {
    let build_schema = |schema_type: Type| ObjectBuilder::new().schema_type(schema_type);
    let schema: RefOr<Schema> = match param_type {
        ParamType::Text => build_schema(Type::String).into(),
        ParamType::TextList => ArrayBuilder::new().items(build_schema(Type::String)).into(),
        ParamType::Boolean => build_schema(Type::Boolean).into(),
        ParamType::Integer(min, max) => build_schema(Type::Integer).minimum(Some(min)).maximum(Some(max)).into(),
        ParamType::Enum(values) => build_schema(Type::String).enum_values(Some(values.iter().copied())).into(),
    };
    let parameter = ParameterBuilder::new().name(name).parameter_in(ParameterIn::Query).required(Required::False);
    parameter.description(Some(description)).schema(Some(schema)).build()
}

/// Declares a type for `params(...)` in `#[utoipa::path]` from `(name, ParamType, description)` entries.
macro_rules! declare_params {
    ($type_name:ident: $(($name:literal, $param_type:expr, $description:expr)),+ $(,)?) => {
        pub(crate) struct $type_name;

        impl utoipa::IntoParams for $type_name {
            fn into_params(
                _: impl Fn() -> Option<utoipa::openapi::path::ParameterIn>,
            ) -> Vec<utoipa::openapi::path::Parameter> {
                use $crate::openapi_params::ParamType::*;
                vec![$($crate::openapi_params::describe_param($name, $param_type, $description)),+]
            }
        }
    };
}
pub(crate) use declare_params;

declare_params!(PeriodParams:
    ("from", Text, "The inclusive start: an instant, or a date that means midnight in `tz`. Default: 30 days before `to`."),
    ("to", Text, "The exclusive end. Default: the next midnight in `tz`."),
    ("month", Text, "A month in `tz`, such as `2026-10`, instead of `from` and `to`."),
    ("tz", Text, "An IANA time zone. Default: the server's `--timezone`."),
);

/// The period parameters, followed by one parameter for each filter.
pub(crate) struct FilterParams;

impl IntoParams for FilterParams {
    fn into_params(get_location: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        let filters = FILTERS.iter().map(|filter| {
            let param_type = if filter.is_boolean() { ParamType::Boolean } else { ParamType::TextList };
            describe_param(filter.name, param_type, filter.api_description)
        });
        PeriodParams::into_params(get_location).into_iter().chain(filters).collect()
    }
}

declare_params!(AccountParam: ("account", Text, "Restricts the result to this account. Default: every account that the key can access."));

declare_params!(GroupingParams:
    ("group_by", Text, &describe_group_by()),
    ("interval", Enum(&["hour", "day", "week", "month"]), "Splits each group into time intervals in `tz`. Weeks start on Monday."),
);

declare_params!(CsvFormatParams:
    ("bom", Boolean, "Starts the file with a byte-order mark, for Excel."),
    ("separator", Enum(&["comma", "semicolon"]), "With `semicolon`, amounts have a decimal comma."),
);

fn describe_group_by() -> String {
    let names = Dimension::ALL.iter().map(|dimension| match dimension {
        Dimension::Model => format!("`{}` (the default)", dimension.name()),
        _ => format!("`{}`", dimension.name()),
    });
    format!("`none`, or a comma-separated list of {} and `tag:KEY`.", Vec::from_iter(names).join(", "))
}
