//! Parsed policies by their text, in bounded memory.

use std::sync::Arc;

use foldhash::HashMap;

use super::{Id, Policy, Rule, check_size};
use crate::Result;

/// When the cache would hold more bytes than this, it starts again from nothing.
const MOST_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Cache {
    places: HashMap<Box<[u8]>, usize>,
    policies: Vec<Arc<Policy>>,
    bytes: usize,
}

impl Cache {
    #[inline]
    pub(crate) fn get(&mut self, text: &[u8]) -> Result<&Arc<Policy>> {
        check_size(text)?;
        let place = match self.places.get(text) {
            Some(&place) => place,
            None => self.add(text)?,
        };
        Ok(&self.policies[place])
    }

    #[inline(never)]
    fn add(&mut self, text: &[u8]) -> Result<usize> {
        let policy = Arc::new(Policy::from_bytes(text)?);
        // Names and scopes are held three times: in the text, in the rule and in its id.
        let per_rule = size_of::<Rule>() + size_of::<Id>() + 32;
        let bytes = 3 * text.len() + policy.rules.capacity() * per_rule + 160;
        if self.bytes + bytes > MOST_BYTES {
            self.places.clear();
            self.policies.clear();
            self.bytes = 0;
        }
        self.bytes += bytes;
        self.places.insert(text.into(), self.policies.len());
        self.policies.push(policy);
        Ok(self.policies.len() - 1)
    }
}
