//! The page of config keys, from the JSON Schema.

use std::collections::HashMap;

use serde_json::Value;

const INTRODUCTION: &str = "\
# Configuration

This page lists every key of the config file. [Config files](config-files.md) explains the syntax and reloading, and the
[guides](../README.md#guides) have whole examples. `NAME` stands for a name of yours, and `[]` for an item of a list.
";

pub fn page(schema: &Value) -> String {
    let mut writer = Writer {
        schema,
        sections: Vec::new(),
        placed: HashMap::new(),
    };
    writer.section("", schema);
    INTRODUCTION.to_owned() + &writer.sections.concat()
}

struct Writer<'a> {
    schema: &'a Value,
    sections: Vec<String>,
    /// The heading under which each type's keys are. A type that is used twice is listed once.
    placed: HashMap<&'a str, String>,
}

impl<'a> Writer<'a> {
    fn section(&mut self, path: &str, object: &'a Value) {
        let position = self.sections.len();
        self.sections.push(String::new());
        let mut text = match path {
            "" => "\n## Top level\n".to_owned(),
            _ if path.replace(".NAME", "").contains('.') => format!("\n### `{path}`\n"),
            _ => format!("\n## `{path}`\n"),
        };
        text += "\n| Key | Value | Default | Meaning |\n|---|---|---|---|\n";
        for (key, property) in object["properties"].as_object().unwrap() {
            let path = format!("{path}.{key}");
            let path = path.trim_start_matches('.');
            let description = property["description"].as_str();
            let description = description.unwrap_or_else(|| panic!("{path} has no doc comment"));
            let description = description.replace('\n', " ");
            let (meaning, default) = description
                .split_once(" Default: ")
                .unwrap_or((&description, ""));
            let mut required = object["required"].as_array().into_iter().flatten();
            let default = match required.any(|name| name == key) {
                true => "required",
                false => default.trim_end_matches('.'),
            };
            let (value, choices) = (self.kind(path, property), self.choices(property));
            text += &format!("| `{key}` | {value} | {default} | {meaning}{choices} |\n");
        }
        self.sections[position] = text;
    }

    /// The type that a property refers to, with its name. Being optional makes no difference.
    fn resolve(&self, property: &'a Value) -> (&'a str, &'a Value) {
        match (property["$ref"].as_str(), &property["anyOf"]) {
            (Some(reference), _) => {
                let name = reference.trim_start_matches("#/$defs/");
                (name, &self.schema["$defs"][name])
            }
            (None, Value::Array(options)) => self.resolve(&options[0]),
            _ => ("", property),
        }
    }

    fn kind(&mut self, path: &str, property: &'a Value) -> String {
        let (name, schema) = self.resolve(property);
        let of_each = |key| schema[key].as_object().map(|_| &schema[key]);
        let mut named = schema["patternProperties"]
            .as_object()
            .into_iter()
            .flatten();
        if name.starts_with("OneOrMany") {
            format!("{}, or a list", self.kind(path, &schema["anyOf"][0]))
        } else if schema["anyOf"][0]["type"] == "boolean" {
            let settings = self.kind(path, &schema["anyOf"][1]);
            format!("{}, or {settings}", scalar("Flag"))
        } else if schema["properties"].is_object() {
            self.link(path, name, schema)
        } else if let Some((_, entry)) = named.next() {
            format!(
                "names, each with {}",
                self.kind(&format!("{path}.NAME"), entry)
            )
        } else if let Some(item) = of_each("items") {
            format!("list of {}", self.kind(&format!("{path}[]"), item))
        } else if let Some(entry) = of_each("additionalProperties") {
            let kind = self.kind(&format!("{path}.NAME"), entry);
            format!("names, each with {kind}")
        } else if let [_, ..] = &*variants(schema) {
            let names = variants(schema)
                .into_iter()
                .map(|(name, _)| format!("`{name}`"));
            Vec::from_iter(names).join(", ")
        } else {
            scalar(name).to_owned()
        }
    }

    fn link(&mut self, path: &str, name: &'a str, object: &'a Value) -> String {
        if !self.placed.contains_key(name) {
            self.placed.insert(name, path.to_owned());
            self.section(path, object);
        }
        let anchor = self.placed[name]
            .replace(['.', '[', ']'], "")
            .to_lowercase();
        format!("[keys](#{anchor})")
    }

    fn choices(&self, property: &'a Value) -> String {
        let explain =
            |(name, meaning): (_, Option<&str>)| Some(format!("<br>`{name}`: {}", meaning?));
        let (_, schema) = self.resolve(property);
        variants(schema).into_iter().filter_map(explain).collect()
    }
}

fn variants(schema: &Value) -> Vec<(&str, Option<&str>)> {
    let plain = schema["enum"].as_array().into_iter().flatten();
    let described = schema["oneOf"].as_array().into_iter().flatten();
    (plain.map(|name| (name.as_str().unwrap(), None)))
        .chain(described.map(|one| (one["const"].as_str().unwrap(), one["description"].as_str())))
        .collect()
}

fn scalar(name: &str) -> &str {
    match name {
        "Address" => "host:port",
        "Count" => "number",
        "File" => "path",
        "Flag" => "`true`, `false`",
        "Name" | "Member" | "Header" => "name",
        "Size" => "size",
        "Span" => "duration",
        "SpanOrOff" => "duration, `off`",
        "Url" => "URL",
        _ => "text",
    }
}
