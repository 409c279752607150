//! One log line for each event, on standard error, as JSON or text.

use std::fmt::{Debug, Write as _};
use std::io::Write as _;

use serde_json::Value;
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id};
use tracing::{Event, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::util::SubscriberInitExt;

use super::args::LogFormat;

pub(super) fn init(program: &str, level: LevelFilter, format: LogFormat) {
    // Libraries stay silent at every level: some log whole requests and answers, Secrets included.
    let ours = Targets::new().with_targets([("common".to_owned(), level), (program.replace('-', "_"), level)]);
    tracing_subscriber::registry().with(ours).with(Lines(format)).init();
    std::panic::set_hook(Box::new(|panic| {
        let location = panic.location().map(ToString::to_string);
        tracing::error!(error = crate::text::panic_message(panic.payload()), location, "panic");
    }));
}

struct Lines(LogFormat);

#[derive(Default)]
struct Fields(Vec<(&'static str, Value)>);

impl Fields {
    fn set(&mut self, name: &'static str, value: Value) {
        let name = if name == "message" { "msg" } else { name };
        match self.0.iter_mut().find(|(known, _)| *known == name) {
            Some((_, old)) => *old = value,
            None => self.0.push((name, value)),
        }
    }

    fn line(&self, format: LogFormat) -> String {
        let mut line = String::new();
        for (position, (name, value)) in self.0.iter().enumerate() {
            // Line breaks in users' text must not start a new line, so text with any is quoted in both formats.
            let plain = value.as_str().filter(|text| !text.contains(char::is_control));
            let _ = match (format, plain) {
                (LogFormat::Json, _) => write!(line, "{}\"{name}\":{value}", if position == 0 { '{' } else { ',' }),
                (LogFormat::Text, Some(text)) if matches!(*name, "ts" | "level" | "msg") => write!(line, "{text} "),
                (LogFormat::Text, Some(text)) if !text.contains([' ', '"']) => write!(line, "{name}={text} "),
                (LogFormat::Text, _) => write!(line, "{name}={value} "),
            };
        }
        format!("{}{}\n", line.trim_end(), if format == LogFormat::Json { "}" } else { "" })
    }
}

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.set(field.name(), format!("{value:?}").into());
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.set(field.name(), value.into());
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.set(field.name(), value.into());
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.set(field.name(), value.into());
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.set(field.name(), value.into());
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Lines {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let mut fields = Fields::default();
        attributes.record(&mut fields);
        if let Some(span) = context.span(id) {
            span.extensions_mut().insert(fields);
        }
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let mut fields = Fields(vec![
            ("ts", format!("{:.3}", jiff::Timestamp::now()).into()),
            ("level", event.metadata().level().as_str().to_ascii_lowercase().into()),
            ("msg", "".into()),
        ]);
        for span in context.event_scope(event).into_iter().flat_map(|scope| scope.from_root()) {
            for (name, value) in span.extensions().get::<Fields>().into_iter().flat_map(|fields| &fields.0) {
                fields.set(name, value.clone());
            }
        }
        event.record(&mut fields);
        // There is nowhere to report that logging failed.
        let _ = std::io::stderr().write_all(fields.line(self.0).as_bytes());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_stays_one_line_in_both_formats() {
        let fields = Fields(vec![("msg", "it failed".into()), ("name", "a".into()), ("error", "b\n\"c\"".into())]);
        assert_eq!(
            fields.line(LogFormat::Json),
            "{\"msg\":\"it failed\",\"name\":\"a\",\"error\":\"b\\n\\\"c\\\"\"}\n"
        );
        assert_eq!(fields.line(LogFormat::Text), "it failed name=a error=\"b\\n\\\"c\\\"\"\n");
    }
}
