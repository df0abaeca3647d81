//! Appends a suggested fix to an error. The API shares the library crates' messages, so those name no command or flag.

use meterbook_embedded::EngineError;
use meterbook_storage::ServiceError;

use crate::options::StoreOptions;

pub const WRITABLE_DIRECTORY_HINT: &str = "Specify a directory that you can write to with --data-dir.";

pub fn add_hint(error: impl Into<anyhow::Error>, hint: &str) -> anyhow::Error {
    anyhow::anyhow!("{:#}\n{hint}", error.into())
}

/// Returns a mapper that adds a hint to run `list_command` to a `NotFound` error.
pub fn add_list_hint(list_command: &'static str) -> impl Fn(ServiceError) -> anyhow::Error {
    move |error| match error {
        ServiceError::NotFound(_) => add_hint(error, &format!("`meterbook {list_command}` lists the existing ones.")),
        _ => error.into(),
    }
}

/// For a file error, names the option that controls the path: the library, its cache or the data directory.
pub fn add_engine_hint(error: EngineError, options: &StoreOptions) -> anyhow::Error {
    let EngineError::File { path, .. } = &error else { return error.into() };
    let hint = if options.engine_library.as_ref() == Some(path) {
        "Omit --engine-library to download the library."
    } else if dirs::cache_dir().is_some_and(|cache| path.starts_with(cache.join("meterbook"))) {
        "Set XDG_CACHE_HOME to a writable directory, or set --engine-library to a local libchdb."
    } else {
        WRITABLE_DIRECTORY_HINT
    };
    add_hint(error, hint)
}
