//! `[jwt]`: where tokens are, and what makes one count.

use std::fs;

use http::Uri;
use serde::Deserialize;

use super::{Inputs, List, Result, Text};
use crate::limits::Source;
use crate::token::{KeyPlace, KeySet, Settings};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "the lines under [jwt]")]
pub(super) struct Table {
    keys: Text,
    issuer: List,
    audience: List,
    from: Option<Text>,
}

pub(super) fn read(table: &Table, inputs: &mut Inputs) -> Result<Settings> {
    let issuers = names(&table.issuer)?;
    if issuers.is_empty() {
        return Err(table
            .issuer
            .fault("issuer is empty: give the iss of your tokens"));
    }
    let from = |text: &str| match text.parse()? {
        Source::Parameter(_) | Source::Claim(_) => {
            Err("a token comes from a header, a cookie or the query".to_owned())
        }
        source => Ok(source),
    };
    let from = table.from.as_ref().map(|text| text.read(from));
    Ok(Settings {
        audiences: names(&table.audience)?,
        issuers,
        from: from.unwrap_or(Ok(Source::Header("authorization".into())))?,
        keys: table.keys.read(|text| keys(text, inputs))?,
    })
}

fn names(list: &List) -> Result<Vec<String>> {
    let name = |text: Text| match text.as_str() {
        "" => Err(text.fault("it is empty. For tokens without an aud, write audience = []")),
        name => Ok(name.into()),
    };
    list.entries().into_iter().map(name).collect()
}

fn keys(text: &str, inputs: &mut Inputs) -> std::result::Result<KeyPlace, String> {
    if text.contains("://") {
        let url = text.parse::<Uri>().ok();
        let url = url.filter(|url| matches!(url.scheme_str(), Some("https" | "http")));
        return (url.map(KeyPlace::Url))
            .ok_or("bad keys: expected a file or an https:// URL".into());
    }
    if text.contains(['{', '\n']) {
        return Err("bad keys: expected the name of a file, and not its text".into());
    }
    let content = fs::read_to_string(inputs.add(text)).map_err(|error| error.to_string());
    let keys = content.and_then(|content| KeySet::of_file(&content));
    (keys.map(KeyPlace::File)).map_err(|cause| format!("cannot use the keys in {text}: {cause}"))
}
