//! The values of the rules file, each with its place, so that a fault can name its line.

use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::str::FromStr;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use toml::Spanned;

pub struct Fault {
    /// In bytes from the start of the rules file. `None` if the fault is not at one place in it.
    pub(super) offset: Option<usize>,
    pub(super) cause: String,
}

pub type Result<T> = std::result::Result<T, Fault>;

impl Fault {
    pub(super) fn at<T>(place: &Spanned<T>, cause: impl Display) -> Self {
        let (offset, cause) = (Some(place.span().start), cause.to_string());
        Self { offset, cause }
    }

    /// A fault whose text says where it is.
    pub fn elsewhere(cause: impl Display) -> Self {
        let (offset, cause) = (None, cause.to_string());
        Self { offset, cause }
    }
}

/// Any single value, as text: `56` and `"56"` are the same.
#[derive(Clone, Deserialize)]
#[serde(transparent)]
pub struct Text(Spanned<String>);

impl Text {
    pub fn as_str(&self) -> &str {
        self.0.get_ref()
    }

    pub fn read<T, E: Display>(
        &self,
        parse: impl FnOnce(&str) -> std::result::Result<T, E>,
    ) -> Result<T> {
        parse(self.as_str()).map_err(|cause| self.fault(cause))
    }

    pub fn parse<T: FromStr<Err: Display>>(&self) -> Result<T> {
        self.read(str::parse)
    }

    /// `name` is the setting's, for the fault.
    pub fn whole_number(&self, name: &str, least: u8, most: u8) -> Result<u8> {
        self.read(|text| {
            let number = text.strip_suffix(".0").unwrap_or(text).parse().ok();
            (number.filter(|number| (least..=most).contains(number)))
                .ok_or_else(|| format!("bad {name} {text:?}: expected {least} to {most}"))
        })
    }

    pub fn fault(&self, cause: impl Display) -> Fault {
        Fault::at(&self.0, cause)
    }
}

/// Parses a setting that may be left out.
pub fn optional<T: FromStr<Err: Display>>(text: &Option<Text>) -> Result<Option<T>> {
    text.as_ref().map(Text::parse).transpose()
}

/// A list or a table, for which a single value may stand.
#[derive(Deserialize)]
#[serde(transparent)]
pub struct TextOr<T>(Spanned<Form<T>>);

pub type List = TextOr<Vec<Text>>;

enum Form<T> {
    Short(String),
    Long(T),
}

impl<T: Clone> TextOr<T> {
    /// `from_text` says what a single value stands for.
    pub fn expand(&self, from_text: impl FnOnce(Text) -> T) -> T {
        match self.0.get_ref() {
            Form::Short(text) => from_text(Text(Spanned::new(self.0.span(), text.clone()))),
            Form::Long(long) => long.clone(),
        }
    }

    pub fn fault(&self, cause: impl Display) -> Fault {
        Fault::at(&self.0, cause)
    }
}

impl List {
    pub fn entries(&self) -> Vec<Text> {
        self.expand(|text| vec![text])
    }
}

/// The entries of a list that may be left out.
pub fn entries(list: &Option<List>) -> Vec<Text> {
    list.as_ref().map(List::entries).unwrap_or_default()
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Form<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> std::result::Result<Self, D::Error> {
        from.deserialize_any(FormVisitor(PhantomData))
    }
}

/// An untagged enum would do the same, but lose the places of the values inside.
struct FormVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for FormVisitor<T> {
    type Value = Form<T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("text, a list or a table")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> std::result::Result<Form<T>, E> {
        Ok(Form::Short(text.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> std::result::Result<Form<T>, A::Error> {
        T::deserialize(SeqAccessDeserializer::new(list)).map(Form::Long)
    }

    fn visit_map<A: MapAccess<'de>>(self, table: A) -> std::result::Result<Form<T>, A::Error> {
        T::deserialize(MapAccessDeserializer::new(table)).map(Form::Long)
    }
}
