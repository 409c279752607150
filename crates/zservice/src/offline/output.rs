//! What `render` prints. It is bounded apart from the input, since every service repeats its shared objects.

use std::fmt::Display;

use anyhow::{Result, ensure};
use common::manifest;
use common::text::truncate;
use serde_json::Value;

const MAX_OUTPUT_BYTES: usize = 256 << 20;
const MAX_MESSAGES: usize = 1000;
const MAX_MESSAGE_BYTES: usize = 4096;

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum Format {
    Yaml,
    Json,
}

/// The children so far, as text. Nothing is printed until all have rendered.
pub(super) struct Output {
    format: Format,
    text: String,
}

impl Output {
    pub(super) fn new(format: Format) -> Self {
        Self { format, text: String::new() }
    }

    pub(super) fn add(&mut self, object: &Value) -> Result<()> {
        let (separator, text) = match self.format {
            Format::Yaml => ("---\n", manifest::to_yaml(&[object])?),
            Format::Json => (",", format!("\n{object:#}").replace('\n', "\n    ")),
        };
        ensure!(
            self.text.len() + text.len() < MAX_OUTPUT_BYTES,
            "the output would be larger than {} MiB; render a part of it with --namespace or --name",
            MAX_OUTPUT_BYTES >> 20
        );
        self.text.extend([if self.text.is_empty() { "" } else { separator }, &text]);
        Ok(())
    }

    pub(super) fn finish(mut self) -> String {
        if let Format::Json = self.format {
            self.text += if self.text.is_empty() { "" } else { "\n  " };
            self.text.insert_str(0, "{\n  \"apiVersion\": \"v1\",\n  \"items\": [");
            self.text += "],\n  \"kind\": \"List\"\n}\n";
        }
        self.text
    }
}

/// The first errors or warnings, and a count of the rest.
#[derive(Default)]
pub(super) struct Messages {
    lines: Vec<String>,
    left_out: usize,
}

impl Messages {
    pub(super) fn add(&mut self, message: impl Display) {
        if self.lines.len() < MAX_MESSAGES {
            self.lines.push(truncate(&message.to_string(), MAX_MESSAGE_BYTES));
        } else {
            self.left_out += 1;
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    pub(super) fn into_lines(mut self) -> Vec<String> {
        self.lines.extend((self.left_out > 0).then(|| format!("and {} more", self.left_out)));
        self.lines
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn json_is_one_indented_list() {
        let objects = [json!({"a": ["two\nlines"]}), json!({"b": {}})];
        for count in 0..=2 {
            let mut output = Output::new(Format::Json);
            objects[..count].iter().for_each(|object| output.add(object).unwrap());
            let list = json!({"apiVersion": "v1", "kind": "List", "items": objects[..count]});
            assert_eq!(output.finish(), format!("{list:#}\n"));
        }
    }

    #[test]
    fn the_output_has_a_limit() {
        let mut output = Output { format: Format::Yaml, text: "a".repeat(MAX_OUTPUT_BYTES - 10) };
        output.add(&json!({"a": 1})).unwrap();
        assert!(output.add(&json!({"a": 1})).unwrap_err().to_string().contains("larger than 256 MiB"));
    }
}
