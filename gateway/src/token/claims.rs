//! The claims of a verified token that the rules file names.

use std::sync::Arc;

use serde_json::Value;

pub struct Claims {
    names: Arc<[String]>,
    /// In the order of the names.
    values: Box<[Option<String>]>,
}

impl Claims {
    pub fn of(payload: &Value, names: &Arc<[String]>) -> Self {
        let value = |name: &String| text(nested(payload, name)?);
        Self {
            values: names.iter().map(value).collect(),
            names: Arc::clone(names),
        }
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.values[self.names.iter().position(|it| it == name)?].as_deref()
    }
}

/// A dot leads into an object, unless it is part of a name, like `https://example.com/plan`.
fn nested<'a>(object: &'a Value, path: &str) -> Option<&'a Value> {
    let inside = |(dot, _)| nested(object.get(&path[..dot])?, &path[dot + 1..]);
    (object.get(path)).or_else(|| path.match_indices('.').find_map(inside))
}

/// As the clients spell a value: `42` and `42.0` are `"42"`. A list of one is that one.
fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string().trim_end_matches(".0").into()),
        Value::Bool(value) => Some(value.to_string()),
        Value::Array(list) if list.len() == 1 => text(&list[0]),
        _ => None,
    }
}
