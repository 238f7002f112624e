//! Takes settings out of a TOML table, and ties each fault to its place in the file.

use std::fmt::Display;
use std::str::FromStr;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

pub struct Fault {
    /// In bytes from the start of the file.
    pub offset: usize,
    pub cause: String,
}

pub type Result<T> = std::result::Result<T, Fault>;

/// A table that has only known fields.
pub struct Fields<'a> {
    table: &'a DeTable<'a>,
    offset: usize,
}

impl<'a> Fields<'a> {
    /// `explain` words the fault for a name that isn't `known`.
    pub fn new(
        table: &'a DeTable<'a>,
        offset: usize,
        known: &[&str],
        explain: impl Fn(&str) -> String,
    ) -> Result<Self> {
        let mut keys: Vec<_> = table.keys().collect();
        keys.sort_by_key(|key| key.span().start);
        let mut seen = Vec::new();
        for key in keys {
            let name = plain_name(key.get_ref());
            let cause = if !known.contains(&name.as_str()) {
                explain(&name)
            } else if seen.contains(&name) {
                format!("{name} is set twice")
            } else {
                seen.push(name);
                continue;
            };
            let offset = key.span().start;
            return Err(Fault { offset, cause });
        }
        Ok(Self { table, offset })
    }

    pub fn get(&self, name: &'static str) -> Option<Field<'a>> {
        let mut entries = self.table.iter();
        let (_, value) = entries.find(|(key, _)| plain_name(key.get_ref()) == name)?;
        Some(Field { name, value })
    }

    pub fn parse<T: FromStr<Err: Display>>(&self, name: &'static str) -> Result<Option<T>> {
        self.get(name).map(|it| it.read(str::parse)).transpose()
    }

    /// At that field if the table has it, and otherwise at the table.
    pub fn fault(&self, name: &'static str, cause: impl Display) -> Fault {
        let offset = self.get(name).map_or(self.offset, |it| it.offset());
        let cause = cause.to_string();
        Fault { offset, cause }
    }
}

fn plain_name(key: &str) -> String {
    key.trim().to_ascii_lowercase().replace('-', "_")
}

#[derive(Clone, Copy)]
pub struct Field<'a> {
    name: &'static str,
    value: &'a Spanned<DeValue<'a>>,
}

impl<'a> Field<'a> {
    /// Any single value as text, so that `56` and `"56"` are the same.
    pub fn text(&self) -> Result<String> {
        match self.value.get_ref() {
            DeValue::String(text) => Ok(text.trim().into()),
            DeValue::Integer(number) => Ok(number.to_string()),
            DeValue::Float(number) => Ok(number.to_string()),
            DeValue::Boolean(value) => Ok(value.to_string()),
            other => Err(self.fault(format_args!(
                "{} takes one value, and no {}",
                self.name,
                other.type_str()
            ))),
        }
    }

    pub fn read<T, E: Display>(
        &self,
        parse: impl FnOnce(&str) -> std::result::Result<T, E>,
    ) -> Result<T> {
        parse(&self.text()?).map_err(|cause| self.fault(cause))
    }

    pub fn whole_number(&self) -> Result<u8> {
        self.read(|text| {
            let digits = text.strip_suffix(".0").unwrap_or(text);
            let fault = |_| format!("bad {} {text:?}: expected a small whole number", self.name);
            digits.parse().map_err(fault)
        })
    }

    /// The entries of a list. A single value is a list of one.
    pub fn entries(&self) -> Vec<Self> {
        match self.value.get_ref() {
            DeValue::Array(values) => values.iter().map(|value| Self { value, ..*self }).collect(),
            _ => vec![*self],
        }
    }

    pub fn texts(&self) -> Result<Vec<String>> {
        self.entries().iter().map(Self::text).collect()
    }

    pub fn table(&self, known: &[&str], explain: impl Fn(&str) -> String) -> Result<Fields<'a>> {
        match self.value.get_ref() {
            DeValue::Table(table) => Fields::new(table, self.offset(), known, explain),
            _ => Err(self.fault(format_args!("write each {0} under [[{0}]]", self.name))),
        }
    }

    pub fn fault(&self, cause: impl Display) -> Fault {
        let (offset, cause) = (self.offset(), cause.to_string());
        Fault { offset, cause }
    }

    fn offset(&self) -> usize {
        self.value.span().start
    }
}
