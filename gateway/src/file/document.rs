//! Reads TOML as people type it. Names have any letter case and `-` for `_`, every single value is
//! text without spaces around it, and `${NAME}` is that variable of the environment.

use std::{env, mem};

use serde::de::{DeserializeOwned, IntoDeserializer};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::value::{Fault, Result};

/// The tables whose names are the user's own words, in which `-` and `_` differ.
const NAMED_BY_THE_USER: [&str; 2] = ["identities", "plans"];

pub fn read<T: DeserializeOwned>(text: &str) -> Result<T> {
    let fault = |error: toml::de::Error, cause| Fault {
        offset: error.span().map(|span| span.start),
        cause,
    };
    let mut table = DeTable::parse(text).map_err(|error| {
        let cause = format!("bad TOML: {}", error.message());
        fault(error, cause)
    })?;
    tidy_table(table.get_mut(), "")?;
    T::deserialize(table.into_deserializer()).map_err(|error| {
        let mut cause = error.message().to_owned();
        if cause.starts_with("unknown field") {
            cause += ". A line belongs to the last [table] or [[limit]] above it";
        }
        fault(error, cause)
    })
}

fn tidy_table(table: &mut DeTable, own_name: &str) -> Result<()> {
    let mut entries: Vec<_> = mem::take(table).into_iter().collect();
    entries.sort_by_key(|(key, _)| key.span().start);
    for (mut key, mut value) in entries {
        let mut name = key.get_ref().trim().to_lowercase();
        if !NAMED_BY_THE_USER.contains(&own_name) {
            name = name.replace('-', "_");
        }
        if table.contains_key(name.as_str()) {
            return Err(Fault::at(&key, format_args!("{name} is set twice")));
        }
        tidy_value(&mut value, &name)?;
        if own_name.is_empty() && name == "limit" && !value.get_ref().is_array() {
            // `[limit]` is a list of one.
            value = Spanned::new(value.span(), DeValue::Array([value].into_iter().collect()));
        }
        *key.get_mut() = name.into();
        table.insert(key, value);
    }
    Ok(())
}

fn tidy_value(value: &mut Spanned<DeValue>, name: &str) -> Result<()> {
    let text = match value.get_mut() {
        DeValue::Table(table) => return tidy_table(table, name),
        DeValue::Array(list) => return list.iter_mut().try_for_each(|it| tidy_value(it, name)),
        DeValue::String(text) => with_variables(text),
        DeValue::Integer(number) => Ok(number.to_string()),
        DeValue::Float(number) => Ok(number.to_string()),
        DeValue::Boolean(value) => Ok(value.to_string()),
        DeValue::Datetime(time) => Ok(time.to_string()),
    };
    let text = text.map_err(|cause| Fault::at(value, cause))?;
    *value.get_mut() = DeValue::String(text.trim().to_owned().into());
    Ok(())
}

/// A variable's own text is left as it is.
fn with_variables(text: &str) -> std::result::Result<String, String> {
    let mut pieces = text.split("${");
    let mut whole = String::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        let is_name = |name: &str| {
            !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        let (name, rest) = (piece.split_once('}').filter(|(name, _)| is_name(name)))
            .ok_or("a variable is written ${NAME}. In a password, write %24 for a $ before a {")?;
        whole += &env::var(name).map_err(|_| format!("the variable {name} is not set"))?;
        whole += rest;
    }
    Ok(whole)
}
