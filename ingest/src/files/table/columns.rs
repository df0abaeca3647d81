//! Maps the columns of a table to event fields. Column names are matched ignoring case, spaces and punctuation.

/// The usage quantity that a column counts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum CountKind {
    Uncached,
    /// All input tokens, including cached ones.
    Prompt,
    /// Either `Uncached` or `Prompt`, depending on the provider.
    Input,
    CacheRead,
    CacheWrite,
    CacheWriteLong,
    Output,
    Reasoning,
    Total,
    AudioInput,
    AudioCacheRead,
    AudioOutput,
    WebSearches,
}

pub(super) const COUNT_KINDS: usize = CountKind::WebSearches as usize + 1;
pub(super) const INPUT_KINDS: [CountKind; 3] = [CountKind::Uncached, CountKind::Prompt, CountKind::Input];

/// How a column's cells are parsed. A `&str` payload is the name of the event field.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum ColumnRole {
    Text(&'static str),
    Number(&'static str),
    Boolean(&'static str),
    Json(&'static str),
    Timestamp,
    Date,
    Time,
    /// In a meterbook export, the index of the row within its request. Rows after 0 are additional lines.
    Line,
    Count(CountKind),
    Tag(String),
}

/// The normalized names of each role. If two columns have the same role, the one whose name is listed first is read.
const COLUMN_ALIASES: [(ColumnRole, &[&str]); 38] = [
    (ColumnRole::Text("request_id"), &["requestid", "id"]),
    (ColumnRole::Timestamp, &["timestamp", "starttime", "startedat", "createdat", "datetime"]),
    (ColumnRole::Date, &["date"]),
    (ColumnRole::Time, &["time"]),
    (ColumnRole::Text("account"), &["account", "accountid"]),
    (ColumnRole::Text("model"), &["model", "modelname"]),
    (ColumnRole::Count(CountKind::Uncached), &["uncachedinputtokens"]),
    (ColumnRole::Count(CountKind::Prompt), &["prompttokens"]),
    (ColumnRole::Count(CountKind::Input), &["inputtokens"]),
    (
        ColumnRole::Count(CountKind::CacheRead),
        &["cachereadtokens", "cachereadinputtokens", "cachedtokens", "cachedinputtokens"],
    ),
    (
        ColumnRole::Count(CountKind::CacheWrite),
        &["cachewritetokens", "cachewriteinputtokens", "cachecreationinputtokens", "cachecreationtokens"],
    ),
    (ColumnRole::Count(CountKind::CacheWriteLong), &["cachewritelongtokens"]),
    (ColumnRole::Count(CountKind::Output), &["outputtokens", "completiontokens"]),
    (ColumnRole::Count(CountKind::Reasoning), &["reasoningtokens"]),
    (ColumnRole::Count(CountKind::Total), &["totaltokens"]),
    (ColumnRole::Count(CountKind::AudioInput), &["audioinputtokens"]),
    (ColumnRole::Count(CountKind::AudioCacheRead), &["audiocachereadtokens"]),
    (ColumnRole::Count(CountKind::AudioOutput), &["audiooutputtokens"]),
    (ColumnRole::Line, &["line"]),
    (ColumnRole::Count(CountKind::WebSearches), &["websearches"]),
    (ColumnRole::Json("usage"), &["usage"]),
    (ColumnRole::Json("response"), &["response"]),
    (ColumnRole::Json("estimate"), &["estimate"]),
    (ColumnRole::Json("tags"), &["tags"]),
    (ColumnRole::Boolean("estimated"), &["estimated"]),
    (ColumnRole::Boolean("void"), &["void"]),
    (ColumnRole::Boolean("cache_markers_dropped"), &["cachemarkersdropped"]),
    (ColumnRole::Number("revision"), &["revision"]),
    (ColumnRole::Number("status"), &["status", "statuscode"]),
    (ColumnRole::Number("latency_ms"), &["latencyms"]),
    (ColumnRole::Text("service_tier"), &["servicetier"]),
    (ColumnRole::Text("plan"), &["plan"]),
    (ColumnRole::Text("format"), &["format"]),
    (ColumnRole::Text("provider"), &["provider"]),
    (ColumnRole::Text("key_id"), &["keyid"]),
    (ColumnRole::Text("user"), &["user", "userid"]),
    (ColumnRole::Text("session"), &["session", "sessionid"]),
    (ColumnRole::Text("endpoint"), &["endpoint"]),
];

impl ColumnRole {
    /// Returns the role of the column `name` and the rank of that alias, where 0 is the most preferred.
    pub fn from_name(name: &str) -> Option<(Self, usize)> {
        if let Some((prefix, tag)) = name.split_once(['.', ':'])
            && ["tag", "tags"].iter().any(|alias| prefix.eq_ignore_ascii_case(alias))
        {
            return Some((Self::Tag(tag.trim().to_owned()), 0));
        }
        let name = normalize_name(name);
        COLUMN_ALIASES
            .iter()
            .find_map(|(role, aliases)| Some((role.clone(), aliases.iter().position(|alias| *alias == name)?)))
    }
}

fn normalize_name(name: &str) -> String {
    name.chars().filter(|character| character.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// A column that is imported.
pub(super) struct Column {
    pub index: usize,
    pub name: String,
    pub role: ColumnRole,
}

/// The validated mapping from a table's header to event fields.
pub(super) struct ColumnMapping {
    pub imported: Vec<Column>,
    pub ignored: Vec<String>,
    /// The index of the time-of-day column, if it is separate from the date column.
    pub time_index: Option<usize>,
    /// The indexes of the `line` and `request_id` columns in a meterbook export.
    pub line_and_id_index: Option<(usize, usize)>,
}

impl ColumnMapping {
    /// Fails if a required column is missing, a column is duplicated, or an unknown column appears to count cached
    /// tokens.
    pub fn new(header: &[String], has_default_account: bool) -> Result<Self, String> {
        let mut columns = Self { imported: Vec::new(), ignored: Vec::new(), time_index: None, line_and_id_index: None };
        let roles: Vec<_> = header.iter().map(|name| ColumnRole::from_name(name)).collect();
        for (index, name) in header.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            let Some((role, rank)) = &roles[index] else {
                let normalized_name = normalize_name(name);
                let is_rate = ["cost", "price", "rate"].iter().any(|word| normalized_name.contains(word));
                if normalized_name.contains("cache") && normalized_name.contains("token") && !is_rate {
                    return Err(format!(
                        "the column {name:?} seems to count cached tokens; name it cache_read_tokens or cache_write_tokens, or remove it"
                    ));
                }
                columns.ignored.push(name.clone());
                continue;
            };
            let ranks_of_same_role = || roles.iter().flatten().filter(|(other, _)| other == role).map(|(_, rank)| rank);
            if ranks_of_same_role().filter(|other| *other == rank).count() > 1 {
                return Err(format!("two columns are named {name:?}; rename or remove one"));
            } else if ranks_of_same_role().any(|other| other < rank) {
                columns.ignored.push(name.clone());
            } else {
                columns.imported.push(Column { index, name: name.clone(), role: role.clone() });
            }
        }
        columns.select_timestamp_column();
        if columns.has_role(&ColumnRole::Count(CountKind::Uncached)) {
            columns.line_and_id_index =
                columns.find_index(&ColumnRole::Line).zip(columns.find_index(&ColumnRole::Text("request_id")));
        }
        columns.check_required_columns(has_default_account).map(|()| columns)
    }

    /// Selects the timestamp column, preferring `Timestamp` to `Date` to `Time`. A `Date` is combined with a `Time`.
    fn select_timestamp_column(&mut self) {
        let preferred_role =
            [ColumnRole::Timestamp, ColumnRole::Date, ColumnRole::Time].into_iter().find(|role| self.has_role(role));
        for mut column in std::mem::take(&mut self.imported) {
            match column.role {
                _ if preferred_role.as_ref() == Some(&column.role) => {
                    column.role = ColumnRole::Timestamp;
                    self.imported.push(column);
                }
                ColumnRole::Time if preferred_role == Some(ColumnRole::Date) => self.time_index = Some(column.index),
                ColumnRole::Date | ColumnRole::Time => self.ignored.push(column.name),
                _ => self.imported.push(column),
            }
        }
    }

    fn check_required_columns(&self, has_default_account: bool) -> Result<(), String> {
        let has_count = |count| self.has_role(&ColumnRole::Count(count));
        let has_json = |field| self.has_role(&ColumnRole::Json(field));
        let has_input = INPUT_KINDS.into_iter().any(has_count);
        let has_usage = has_json("usage")
            || has_json("response")
            || has_json("estimate")
            || self.has_role(&ColumnRole::Boolean("void"));
        let requirements = [
            (
                self.has_role(&ColumnRole::Text("request_id")),
                "request_id, which keeps a request from being counted twice",
            ),
            (self.has_role(&ColumnRole::Timestamp), "timestamp"),
            (self.has_role(&ColumnRole::Text("model")) || has_json("response"), "model"),
            (
                self.has_role(&ColumnRole::Text("account")) || has_default_account,
                "account; add one, or pass --account NAME",
            ),
            (has_input || has_usage, "uncached_input_tokens, prompt_tokens, input_tokens or usage"),
            (has_count(CountKind::Output) || !has_input, "output_tokens"),
        ];
        requirements
            .iter()
            .find(|(is_met, _)| !is_met)
            .map_or(Ok(()), |(_, description)| Err(format!("the header has no column {description}")))
    }

    pub fn find_index(&self, role: &ColumnRole) -> Option<usize> {
        self.imported.iter().find(|column| column.role == *role).map(|column| column.index)
    }

    fn has_role(&self, role: &ColumnRole) -> bool {
        self.find_index(role).is_some()
    }
}
