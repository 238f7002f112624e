//! A YAML document as values that know their lines, with aliases and `<<` resolved.

use std::collections::HashMap;
use std::fmt::Display;
use std::rc::Rc;

use saphyr_parser::{Event, Parser, ScalarStyle};

/// The most bytes in all files together, when each alias counts as what it stands for.
pub const MAX_SIZE: usize = 8 << 20;
const MAX_DEPTH: usize = 64;

pub struct Fault {
    pub line: usize,
    pub cause: String,
}

pub type Result<T> = std::result::Result<T, Fault>;

pub fn fault(line: usize, cause: impl Display) -> Fault {
    let cause = cause.to_string();
    Fault { line, cause }
}

#[derive(Clone)]
pub struct Value {
    pub line: usize,
    content: Content,
    /// The levels of lists and maps in it.
    depth: usize,
}

#[derive(Clone)]
enum Content {
    Null,
    Text(Rc<str>),
    List(Rc<[Value]>),
    /// Names and values in turn.
    Map(Rc<[Value]>),
}

/// Reads a file's one document, and takes its size from `room`.
pub fn parse(text: &str, room: &mut usize) -> Result<Value> {
    let mut reader = Reader {
        events: Parser::new_from_str(text.trim_start_matches('\u{feff}')),
        anchors: HashMap::new(),
        room,
    };
    let mut document = None;
    loop {
        match reader.next()? {
            (Event::StreamEnd, _) => return document.ok_or_else(|| fault(1, "the file is empty")),
            (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
            (event, line) => {
                let value = reader.value(event, line, 0)?;
                if !value.is_null() && document.replace(value).is_some() {
                    let cause = "a second document: give each domain a file of its own";
                    return Err(fault(line, cause));
                }
            }
        }
    }
}

struct Reader<'a> {
    events: Parser<'a, saphyr_parser::StrInput<'a>>,
    /// Each anchor's value and size.
    anchors: HashMap<usize, (Value, usize)>,
    room: &'a mut usize,
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Result<(Event<'a>, usize)> {
        match self.events.next_event() {
            Some(Ok((event, span))) => Ok((event, span.start.line())),
            Some(Err(error)) => {
                let cause = format_args!("bad YAML: {}", error.info());
                Err(fault(error.marker().line(), cause))
            }
            None => Ok((Event::StreamEnd, 0)),
        }
    }

    /// The value that begins with `event`, inside `level` lists and maps.
    fn value(&mut self, event: Event, line: usize, level: usize) -> Result<Value> {
        let room_before = *self.room;
        let (content, depth, anchor) = match event {
            Event::Alias(anchor) => {
                let (value, size) = (self.anchors.get(&anchor).cloned())
                    .ok_or_else(|| fault(line, "an alias stands inside its own anchor"))?;
                self.make_room(size, level + value.depth, line)?;
                return Ok(value);
            }
            Event::Scalar(text, style, anchor, _) => {
                self.make_room(text.len() + 1, level, line)?;
                let content = match (style, &*text) {
                    (ScalarStyle::Plain, "" | "~" | "null" | "Null" | "NULL") => Content::Null,
                    _ => Content::Text(text.into()),
                };
                (content, 0, anchor)
            }
            Event::SequenceStart(anchor, _) => {
                let (items, depth) = self.items(line, level + 1)?;
                (Content::List(items), depth, anchor)
            }
            Event::MappingStart(anchor, _) => {
                let (items, depth) = self.items(line, level + 1)?;
                (Content::Map(items), depth, anchor)
            }
            _ => return Err(fault(line, "bad YAML: expected a value")),
        };
        let value = Value {
            line,
            content,
            depth,
        };
        if anchor != 0 {
            let size = room_before - *self.room;
            self.anchors.insert(anchor, (value.clone(), size));
        }
        Ok(value)
    }

    /// The rest of a list or map, and its depth.
    fn items(&mut self, line: usize, level: usize) -> Result<(Rc<[Value]>, usize)> {
        self.make_room(2, level, line)?;
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd | Event::MappingEnd, _) => break,
                (event, line) => items.push(self.value(event, line, level)?),
            }
        }
        let deepest = items.iter().map(|item| item.depth).max();
        Ok((items.into(), 1 + deepest.unwrap_or(0)))
    }

    fn make_room(&mut self, size: usize, level: usize, line: usize) -> Result<()> {
        if level > MAX_DEPTH {
            let cause = format_args!("lists and maps may be nested {MAX_DEPTH} deep");
            return Err(fault(line, cause));
        }
        *self.room = (self.room.checked_sub(size)).ok_or_else(|| fault(line, too_large()))?;
        Ok(())
    }
}

pub fn too_large() -> String {
    let mebibytes = MAX_SIZE >> 20;
    format!("the files may have {mebibytes} MiB in all, with each alias written out")
}

impl Value {
    fn is_null(&self) -> bool {
        matches!(self.content, Content::Null)
    }

    /// The fields of a map that has only `known` ones. `what` names the map in a fault.
    pub fn fields(&self, what: &str, known: &'static [&'static str]) -> Result<Fields<'_>> {
        let mut found = Vec::new();
        self.gather(what, known, &mut found)?;
        let line = self.line;
        Ok(Fields { found, line })
    }

    /// Adds a map's own fields to `found`, and then those that it merges. The first of a name counts.
    fn gather<'a>(
        &'a self,
        what: &str,
        known: &'static [&'static str],
        found: &mut Vec<Field<'a>>,
    ) -> Result<()> {
        let expected = || known.join(", ");
        let Content::Map(items) = &self.content else {
            let cause = format_args!("{what} must be a map, with some of {}", expected());
            return Err(fault(self.line, cause));
        };
        let (own, mut merged) = (found.len(), Vec::new());
        for [key, value] in items.as_chunks().0 {
            let line = key.line;
            let Content::Text(written) = &key.content else {
                return Err(fault(line, "a field's name must be a word"));
            };
            if &**written == "<<" {
                merged.extend(value.as_list());
                continue;
            }
            let plain = written.trim().to_ascii_lowercase().replace('-', "_");
            let Some(&name) = known.iter().find(|name| **name == plain) else {
                let cause = format!(
                    "unknown field {written:?} in {what}: expected {}",
                    expected()
                );
                return Err(fault(line, cause));
            };
            if found[own..].iter().any(|field| field.name == name) {
                return Err(fault(line, format_args!("{name} is set twice")));
            }
            found.push(Field { name, line, value });
        }
        (merged.into_iter()).try_for_each(|map| map.gather(what, known, found))
    }

    /// A single value is a list of one.
    fn as_list(&self) -> &[Self] {
        match &self.content {
            Content::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }
}

pub struct Fields<'a> {
    found: Vec<Field<'a>>,
    line: usize,
}

impl<'a> Fields<'a> {
    /// A field without a value is absent.
    pub fn get(&self, name: &str) -> Option<Field<'a>> {
        let field = self.found.iter().find(|field| field.name == name)?;
        (!field.value.is_null()).then_some(*field)
    }

    /// Exactly as written, and empty if absent.
    pub fn text(&self, name: &str) -> Result<&'a str> {
        self.get(name).map_or(Ok(""), Field::text)
    }

    pub fn flag(&self, name: &str) -> Result<bool> {
        let Some(field) = self.get(name) else {
            return Ok(false);
        };
        field.read(|text| match text.to_ascii_lowercase().as_str() {
            "true" | "yes" | "y" | "on" => Ok(true),
            "false" | "no" | "n" | "off" => Ok(false),
            _ => Err(format!("bad {name} {text:?}: expected true or false")),
        })
    }

    pub fn list(&self, name: &str) -> &'a [Value] {
        self.get(name).map_or(&[], |field| field.value.as_list())
    }

    /// At that field if the map has it, and otherwise at the map.
    pub fn fault(&self, name: &str, cause: impl Display) -> Fault {
        fault(self.get(name).map_or(self.line, |field| field.line), cause)
    }
}

#[derive(Clone, Copy)]
pub struct Field<'a> {
    name: &'static str,
    line: usize,
    pub value: &'a Value,
}

impl<'a> Field<'a> {
    fn text(self) -> Result<&'a str> {
        match &self.value.content {
            Content::Text(text) => Ok(text),
            _ => {
                let cause = format_args!("{} takes one value, and no list or map", self.name);
                Err(fault(self.line, cause))
            }
        }
    }

    /// One text, or a list of them.
    pub fn texts(self) -> Result<Vec<&'a str>> {
        let entries = self.value.as_list().iter();
        entries.map(|value| Self { value, ..self }.text()).collect()
    }

    /// Parses the text without the spaces around it.
    pub fn read<T, E: Display>(
        self,
        parse: impl FnOnce(&str) -> std::result::Result<T, E>,
    ) -> Result<T> {
        parse(self.text()?.trim()).map_err(|cause| fault(self.line, cause))
    }
}
