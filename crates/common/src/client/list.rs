//! The pages of a list.

use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, Error, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::{ApiError, Reply};
use crate::json::DecodeError;

/// Some aggregated API servers ignore `limit`, and send everything in one page.
const MAX_PAGE_ITEMS: usize = 250_000;
/// A page may be empty when a selector rejects all of it.
const MAX_EMPTY_PAGES: usize = 1000;

/// One page of a list.
#[derive(Deserialize)]
pub(crate) struct Page<'a> {
    kind: String,
    pub(crate) metadata: PageMeta,
    #[serde(borrow)]
    items: Option<Items<'a>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PageMeta {
    #[serde(default)]
    pub(crate) resource_version: String,
    #[serde(default, rename = "continue")]
    next: String,
}

impl<'a> Page<'a> {
    /// Any other JSON with status 200 must not pass for an empty list.
    pub(crate) fn parse(reply: &'a Reply) -> Result<Self, ApiError> {
        match serde_json::from_slice::<Self>(reply.bytes()) {
            Ok(page) if page.kind.ends_with("List") => Ok(page),
            Err(error) if error.to_string().starts_with(TOO_MANY) => {
                Err(ApiError::TooLarge(format!("{MAX_PAGE_ITEMS} objects in one page")))
            }
            _ => Err(DecodeError::of_whole("is not a complete list").into()),
        }
    }

    pub(crate) fn items(&self) -> impl Iterator<Item = &'a [u8]> {
        self.items.iter().flat_map(|items| &items.0).map(|item| item.get().as_bytes())
    }
}

const TOO_MANY: &str = "too many items";

struct Items<'a>(Vec<&'a RawValue>);

impl<'de: 'a, 'a> Deserialize<'de> for Items<'a> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_seq(Self(Vec::new()))
    }
}

impl<'de: 'a, 'a> Visitor<'de> for Items<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element()? {
            if self.0.len() == MAX_PAGE_ITEMS {
                return Err(Error::custom(TOO_MANY));
            }
            self.0.push(item);
        }
        Ok(self)
    }
}

/// Follows a list from page to page, and notices one that leads nowhere.
#[derive(Default)]
pub(crate) struct Cursor {
    token: String,
    empty_pages: usize,
}

impl Cursor {
    /// The `continue` of the next request.
    pub(crate) fn token(&self) -> &str {
        &self.token
    }

    /// Whether another page follows.
    pub(crate) fn advance(&mut self, page: &Page<'_>) -> Result<bool, ApiError> {
        let next = &page.metadata.next;
        if next.is_empty() {
            return Ok(false);
        }
        if *next == self.token {
            return Err(DecodeError::of_whole("is a page that names itself as the next one").into());
        }
        self.empty_pages = if page.items().next().is_some() { 0 } else { self.empty_pages + 1 };
        if self.empty_pages > MAX_EMPTY_PAGES {
            return Err(ApiError::TooLarge(format!("{MAX_EMPTY_PAGES} empty pages in a row")));
        }
        self.token.clone_from(next);
        Ok(true)
    }
}
