//! The config's JSON Schema, with which Helm refuses most wrong configs before it changes anything.
//!
//! It comes from the types that read the config. Rules that span several keys are left to the reader.

use schemars::{JsonSchema, Schema, generate::SchemaSettings, transform::RecursiveTransform};
use serde_json::{Value, json};

use super::{MOST_BINDINGS, Reader, Shared};
use crate::{
    decision::keys::{Carrier, OWN_PREFIX},
    text::yaml,
};

impl Reader {
    pub fn schema(&self) -> Result<Value, yaml::Error> {
        let mut generator =
            SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true).into_generator();
        let mut schema = Shared::json_schema(&mut generator).to_value();
        for definition in &self.definitions {
            schema["properties"][definition.section] = (definition.schema)(&mut generator).into();
        }
        schema["additionalProperties"] = false.into();

        let rules = self.parse("")?.rules;
        // Other prefixes than podvisa's own can be configured.
        let names =
            rules.keys().filter(|key| key.counts_on(Carrier::ServiceAccount)).map(|key| match key.parts() {
                (OWN_PREFIX, _) => regex_lite::escape(&key.name),
                (_, suffix) => format!("[^/]+/{}", regex_lite::escape(suffix)),
            });
        let open = rules.names().filter_map(|names| names.open_prefix);
        let names = names.chain(open.map(|prefix| format!("{}/.+", regex_lite::escape(prefix))));
        let bindings = &mut schema["properties"]["bindings"];
        bindings["maxItems"] = MOST_BINDINGS.into();
        bindings["items"]["properties"]["annotations"]["propertyNames"] = json!({"pattern": format!("^({})$", names.collect::<std::collections::BTreeSet<_>>().into_iter().collect::<Vec<_>>().join("|"))});

        if let Ok(schema) = <&mut Schema>::try_from(&mut schema) {
            schemars::transform::Transform::transform(&mut RecursiveTransform(loosen), schema);
        }
        // The one key that the reader refuses when it has no value.
        schema["properties"]["allow"]["type"] = "array".into();
        Ok(schema)
    }
}

/// The reader takes an unquoted number or boolean as text, and a section with nothing in it as an empty one.
fn loosen(schema: &mut Schema) {
    ["description", "default"].iter().for_each(|key| drop(schema.remove(*key)));
    let is_enum = schema.get("enum").is_some();
    let Some(types) = schema.get_mut("type").filter(|_| !is_enum) else { return };
    let has = |name: &str| *types == name || types.as_array().is_some_and(|all| all.contains(&name.into()));
    if has("string") && !has("integer") {
        *types = json!(["string", "number", "boolean", "null"]);
    } else if let Some(name) = ["object", "array"].into_iter().find(|name| has(name)) {
        *types = json!([name, "null"]);
    }
}
