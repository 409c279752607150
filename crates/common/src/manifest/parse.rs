//! Turns bytes into YAML or JSON documents, within an allowance.

use serde_json::Value;
use serde_saphyr::budget::BudgetBreach;

use super::slips;
use crate::json::{Size, has_more_nodes};
use crate::text::truncate;

pub(super) const MAX_OBJECTS: usize = 250_000;

/// Why bytes give no documents.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum ParseError {
    #[error("not UTF-8 text; save it as UTF-8")]
    NotText,
    /// `detail` may quote the input, and `summary` does not.
    #[error("not valid YAML or JSON: {detail}")]
    Malformed { detail: String, summary: String },
    #[error("not valid YAML or JSON: a key has a no-break space, as text from a web page may; type plain spaces")]
    NoBreakSpace,
    #[error("larger than {} MiB", .0 >> 20)]
    TooLong(usize),
    #[error("too large: it has more than {0} keys and values")]
    TooManyNodes(usize),
    #[error("too large: it has more than {MAX_OBJECTS} objects")]
    TooManyObjects,
    #[error("too large once its YAML aliases are written out")]
    TooManyAliases,
    #[error("nested more than {0} deep")]
    TooDeep(usize),
}

/// How much may be read in all. An alias counts as what it stands for.
pub(crate) struct Allowance {
    max_bytes: usize,
    max_nodes: usize,
    /// The YAML parser recurses, and unoptimised takes over 20 KiB of stack for each level.
    max_depth: usize,
    bytes_left: usize,
    nodes_left: usize,
}

impl Allowance {
    pub(crate) fn new(max_bytes: usize, max_nodes: usize, max_depth: usize) -> Self {
        Self { max_bytes, max_nodes, max_depth, bytes_left: max_bytes, nodes_left: max_nodes }
    }

    pub(super) fn spend(&mut self, bytes: usize, nodes: usize) -> Result<(), ParseError> {
        self.bytes_left = self.bytes_left.checked_sub(bytes).ok_or(ParseError::TooLong(self.max_bytes))?;
        self.nodes_left = self.nodes_left.checked_sub(nodes).ok_or(ParseError::TooManyNodes(self.max_nodes))?;
        Ok(())
    }

    pub(crate) fn documents(&mut self, bytes: &[u8]) -> Result<Vec<Value>, ParseError> {
        if bytes.len() > self.bytes_left {
            return Err(ParseError::TooLong(self.max_bytes));
        }
        let text = text(bytes)?;
        let mut documents = match self.json(&text)? {
            Some(documents) => documents,
            None => self.yaml(&text)?,
        };
        let (mut expanded, mut nodes) = (0, 0);
        for size in documents.iter().map(Size::of) {
            if size.depth > self.max_depth {
                return Err(ParseError::TooDeep(self.max_depth));
            }
            (expanded, nodes) = (expanded + size.bytes, nodes + size.nodes);
        }
        self.spend(bytes.len().max(expanded), nodes)?;
        if documents.iter().any(slips::has_key_with_misplaced_space) {
            return Err(ParseError::NoBreakSpace);
        }
        documents.iter_mut().for_each(slips::make_numbers_whole);
        Ok(documents)
    }

    /// JSON values may follow each other with nothing between them, which YAML does not allow.
    fn json(&self, text: &str) -> Result<Option<Vec<Value>>, ParseError> {
        if !text.trim_start().starts_with(['{', '[']) {
            return Ok(None);
        }
        if has_more_nodes(text.as_bytes(), self.nodes_left) {
            return Err(ParseError::TooManyNodes(self.max_nodes));
        }
        match serde_json::Deserializer::from_str(text).into_iter().collect() {
            Err(error) if error.to_string().starts_with("recursion limit") => Err(ParseError::TooDeep(self.max_depth)),
            documents => Ok(documents.ok()),
        }
    }

    fn yaml(&self, text: &str) -> Result<Vec<Value>, ParseError> {
        let options = serde_saphyr::options! {
            // kubectl reads YAML 1.1, where a file mode such as 0644 is octal.
            legacy_octal_numbers: true,
            with_snippet: false,
            // Comments that are kept have limits of their own, which 33 lines in a row exceed.
            emit_comments: false,
            budget: serde_saphyr::budget! {
                max_documents: MAX_OBJECTS,
                max_nodes: self.nodes_left,
                max_events: 4 * self.max_nodes,
                max_depth: self.max_depth,
                max_total_scalar_bytes: self.bytes_left,
                max_recorded_anchor_events: self.max_nodes.min(1_000_000),
                max_recorded_anchor_bytes: self.max_bytes,
                max_aliases: self.max_nodes,
                max_anchors: self.max_nodes,
                max_merge_keys: self.max_nodes,
                // It would refuse one anchor that a hundred objects use.
                enforce_alias_anchor_ratio: false,
            },
        };
        serde_saphyr::from_multiple_with_options(text, options).map_err(|error| self.explain(&error, text))
    }

    fn explain(&self, error: &serde_saphyr::Error, text: &str) -> ParseError {
        use serde_saphyr::Error::{AliasError, AliasReplayLimitExceeded, AliasReplayStackDepthExceeded, Budget};

        match error {
            Budget { breach, .. } => match breach {
                BudgetBreach::Depth { .. } => ParseError::TooDeep(self.max_depth),
                BudgetBreach::Documents { .. } => ParseError::TooManyObjects,
                BudgetBreach::Nodes { .. } | BudgetBreach::Events { .. } => ParseError::TooManyNodes(self.max_nodes),
                _ => ParseError::TooManyAliases,
            },
            AliasReplayLimitExceeded { .. } | AliasReplayStackDepthExceeded { .. } => ParseError::TooManyAliases,
            AliasError { error, .. } => match self.explain(error, text) {
                ParseError::TooManyNodes(_) => ParseError::TooManyAliases,
                other => other,
            },
            _ => match error.to_string() {
                // The scanner looks ahead, and so meets its own limit before ours is checked.
                detail if detail.starts_with("recursion limit") => ParseError::TooDeep(self.max_depth),
                detail => malformed(error, truncate(&detail, 1024), text),
            },
        }
    }
}

fn malformed(error: &serde_saphyr::Error, detail: String, text: &str) -> ParseError {
    let place = error.location().map(|at| format!(" at line {}, column {}", at.line(), at.column()));
    let slip = error.location().and_then(|at| slips::near(text, at.line().try_into().ok()?));
    let is_repeat = matches!(error, serde_saphyr::Error::DuplicateMappingKey { .. });
    let cause = if is_repeat { Some("a key is given twice".to_owned()) } else { slip.clone() };
    let cause = cause.map(|cause| format!(": {cause}")).unwrap_or_default();
    ParseError::Malformed {
        detail: slip.filter(|_| !is_repeat).map_or(detail.clone(), |slip| format!("{detail}: {slip}")),
        summary: format!("not valid YAML or JSON{}{cause}", place.unwrap_or_default()),
    }
}

/// UTF-8, or the UTF-16 that a redirection in Windows PowerShell writes.
fn text(bytes: &[u8]) -> Result<String, ParseError> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| match bytes.as_chunks() {
        (pairs, []) => char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>().ok(),
        _ => None,
    };
    let text = match bytes {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xEF, 0xBB, 0xBF, rest @ ..] | rest => String::from_utf8(rest.to_vec()).ok(),
    };
    text.filter(|text| !text.contains('\0')).ok_or(ParseError::NotText)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Vec<Value>, ParseError> {
        Allowance::new(1 << 20, 1000, 20).documents(text.as_bytes())
    }

    #[test]
    fn yaml_and_json_have_the_same_limits() {
        // A comment in front makes it YAML.
        for start in ["", "# a\n"] {
            let nested = |depth: usize| read(&format!("{start}{}{}", "[".repeat(depth), "]".repeat(depth)));
            assert!(nested(20).is_ok());
            for depth in [21, 200, 400] {
                assert_eq!(nested(depth), Err(ParseError::TooDeep(20)), "{start}{depth}");
            }
            let list = |items: usize| read(&format!("{start}[{}]", vec!["0"; items].join(",")));
            assert!(list(999).is_ok());
            assert_eq!(list(1000), Err(ParseError::TooManyNodes(1000)));
        }
        assert_eq!(read(&"- ".repeat(400)), Err(ParseError::TooDeep(20)));
    }

    #[test]
    fn an_alias_counts_as_what_it_stands_for() {
        let levels: String = (1..9).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}, *a{0}]\n", n - 1)).collect();
        assert_eq!(read(&format!("a0: &a0 x\n{levels}")), Err(ParseError::TooManyAliases));
        let long = |uses: usize| read(&format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a,".repeat(uses)));
        assert!(long(9).is_ok());
        assert_eq!(long(10), Err(ParseError::TooManyAliases));
    }

    #[test]
    fn files_share_one_allowance() {
        let mut allowance = Allowance::new(1 << 20, 10, 20);
        let mut next = || allowance.documents(b"a: [1]").map(drop);
        assert_eq!([next(), next(), next()], [Ok(()), Ok(()), Err(ParseError::TooManyNodes(10))]);
    }

    #[test]
    fn long_comments_and_a_much_used_anchor_are_ordinary() {
        let comments = "  # - an option that is switched off\n".repeat(100);
        assert_eq!(read(&format!("a:\n{comments}  - \n{comments}    b: 1\n")), read("a: [{b: 1}]"));
        let merged = read(&format!("- &a {{b: 1}}\n{}", "- <<: *a\n".repeat(120)));
        assert_eq!(merged, read(&"- b: 1\n".repeat(121)));
        assert!(merged.is_ok());
    }
}
