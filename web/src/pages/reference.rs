//! The API reference page, generated from the OpenAPI document so that the two cannot differ.

use askama::Template;
use meterbook_api::ApiError;
use serde_json::Value;

use crate::context::PageContext;
use crate::error::{PageResult, render_page};
use crate::layout::Layout;

/// These groups are listed first, and the rest alphabetically.
const GROUP_ORDER: [&str; 4] = ["Usage", "Ingest", "Exports", "Prices"];

#[derive(Template)]
#[template(path = "reference.html")]
struct ReferencePage<'a> {
    layout: Layout,
    example: String,
    groups: Vec<&'a [Operation<'a>]>,
    objects: Vec<(&'a str, &'a str, Vec<Field<'a>>)>,
}

struct Operation<'a> {
    group: &'a str,
    method: String,
    path: &'a str,
    summary: &'a str,
    description: &'a str,
    /// The parameters, request body and responses, each with its heading.
    sections: [(&'static str, Vec<Field<'a>>); 3],
}

impl Operation<'_> {
    /// A customer key can only read its own account and request quotes.
    fn is_available_to_customers(&self) -> bool {
        let is_operator_only = ["Ingest", "Access", "Operations"].contains(&self.group);
        (self.method == "GET" && !is_operator_only) || self.path.ends_with("/quote")
    }
}

struct Field<'a> {
    name: &'a str,
    type_name: String,
    /// The name of the schema that the field or its array items refer to.
    object: Option<&'a str>,
    description: &'a str,
}

pub(super) async fn show_page(mut context: PageContext) -> PageResult {
    context.reject_unknown_params()?;
    let document = serde_json::to_value(meterbook_api::get_openapi_document()).map_err(ApiError::internal)?;
    let mut operations: Vec<Operation<'_>> = iter_entries(&document["paths"])
        .flat_map(|(path, item)| {
            iter_entries(item).map(move |(method, details)| parse_operation(path, method, details))
        })
        .collect();
    if context.grant.scope.is_customer() {
        operations.retain(Operation::is_available_to_customers);
    }
    operations.sort_by_key(|operation| {
        (GROUP_ORDER.iter().position(|group| *group == operation.group).unwrap_or(usize::MAX), operation.group)
    });
    let objects = iter_entries(&document["components"]["schemas"]);
    let spend_url = context.app.settings.public_url.join_route("/api/v1/spend?group_by=model&interval=day");
    render_page(&ReferencePage {
        example: format!("curl -H \"Authorization: Bearer $KEY\" '{spend_url}'"),
        groups: operations.chunk_by(|a, b| a.group == b.group).collect(),
        objects: objects
            .map(|(name, schema)| (name, get_string(&schema["description"]), list_fields(schema)))
            .collect(),
        layout: context.layout,
    })
}

fn parse_operation<'a>(path: &'a str, method: &str, details: &'a Value) -> Operation<'a> {
    let parameters = iter_items(&details["parameters"])
        .map(|parameter| build_field(get_string(&parameter["name"]), &parameter["schema"], parameter));
    let body = &details["requestBody"];
    let bodies =
        iter_entries(&body["content"]).map(|(media_type, content)| build_field(media_type, &content["schema"], body));
    let responses =
        iter_entries(&details["responses"]).filter(|(status, _)| *status != "default").map(|(status, response)| {
            let schema =
                iter_entries(&response["content"]).next().map_or(&Value::Null, |(_, content)| &content["schema"]);
            build_field(status, schema, response)
        });
    Operation {
        group: get_string(&details["tags"][0]),
        method: method.to_uppercase(),
        path,
        summary: get_string(&details["summary"]),
        description: get_string(&details["description"]),
        sections: [("Parameter", parameters.collect()), ("Body", bodies.collect()), ("Answer", responses.collect())],
    }
}

fn list_fields(schema: &Value) -> Vec<Field<'_>> {
    if schema["$ref"].is_string() {
        return vec![Field { description: "Every field of that object.", ..build_field("…", schema, schema) }];
    }
    if schema["enum"].is_array() {
        return vec![build_field("value", schema, &Value::Null)];
    }
    let properties = iter_entries(&schema["properties"]).map(|(name, property)| build_field(name, property, property));
    iter_items(&schema["allOf"]).flat_map(list_fields).chain(properties).collect()
}

fn build_field<'a>(name: &'a str, schema: &'a Value, documented_item: &'a Value) -> Field<'a> {
    let (type_name, object) = describe_type(schema);
    Field { name, type_name, object, description: get_string(&documented_item["description"]) }
}

fn describe_type(schema: &Value) -> (String, Option<&str>) {
    if let Some(name) = schema["$ref"].as_str().and_then(|path| path.rsplit('/').next()) {
        return (name.into(), Some(name));
    }
    if schema["items"].is_object() {
        let (item, object) = describe_type(&schema["items"]);
        return (format!("list of {item}"), object);
    }
    let mut choices: Vec<_> = iter_items(&schema["oneOf"]).map(describe_type).collect();
    let type_names = if schema["enum"].is_array() { &schema["enum"] } else { &schema["type"] };
    choices.extend(
        iter_items(type_names).chain([type_names]).filter_map(Value::as_str).map(|name| (name.to_owned(), None)),
    );
    let object = choices.iter().find_map(|(_, object)| *object);
    (choices.into_iter().map(|(name, _)| name).collect::<Vec<_>>().join(" | "), object)
}

fn iter_entries(object: &Value) -> impl Iterator<Item = (&str, &Value)> {
    object.as_object().into_iter().flatten().map(|(name, value)| (name.as_str(), value))
}

fn iter_items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn get_string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
