//! Turns any text into a name or a scope that a policy can hold.

use std::sync::Arc;

use rl_core::policy::{MAX_NAME, MAX_SCOPE};

use crate::identity::push_digest;

/// The scope that all requests without a route share, so that invented paths buy no quota.
pub const UNMATCHED: &str = "unmatched";

const DIGEST_BYTES: usize = 8;

pub fn name(text: &str) -> String {
    fitted(text, MAX_NAME)
}

pub fn scope(text: &str) -> String {
    fitted(text, MAX_SCOPE)
}

/// The scope of a route that may be absent or empty.
pub(crate) fn scope_of(route: Option<&str>) -> Option<Arc<str>> {
    Some(scope(route.filter(|route| !route.is_empty())?).into())
}

/// Neither HEAD, which runs the handler of GET, nor an invented method may buy another quota.
pub fn route(method: &str, template: &str) -> String {
    let method = method.trim().to_ascii_uppercase();
    let method = match &*method {
        "HEAD" => "GET",
        "GET" | "POST" | "PUT" | "PATCH" | "DELETE" | "OPTIONS" | "CONNECT" | "TRACE" => &method,
        _ => "OTHER",
    };
    scope(&[method, template].concat())
}

fn fitted(text: &str, longest: usize) -> String {
    let is_reserved = |c: char| c.is_whitespace() || ";,=".contains(c);
    if text.len() <= longest && !text.contains(is_reserved) {
        return text.into();
    }
    let readable = |byte: u8| match char::from(byte) {
        c if c.is_ascii_graphic() && !is_reserved(c) => c,
        _ => '_',
    };
    let room = longest - "#".len() - 2 * DIGEST_BYTES;
    let mut fitted: String = text.bytes().take(room).map(readable).collect();
    push_digest(&mut fitted, text.as_bytes(), DIGEST_BYTES);
    fitted
}
