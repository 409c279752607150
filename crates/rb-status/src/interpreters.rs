//! Chooses who aggregates a kind, and asks them: a user's script, a user's webhook, or a compiled-in rule.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

use common::Client;
use jiff::Timestamp;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::api::TypeName;
use crate::api::config::{CUSTOMIZATION_KIND, Customization, WebhookConfiguration};
use crate::lua::{Patience, Printing, Script, ScriptError};
use crate::plan::rules::{self, Family, Input, Rule, RuleError};
use crate::plan::template::{hold_generation, keep_times};
use crate::webhook::{Webhook, WebhookError};

#[derive(Clone)]
pub(crate) enum Interpreter {
    /// With the name of its customization.
    Script(String, Arc<Script>),
    /// With `CONFIGURATION/HOOK`.
    Webhook(String, Arc<Webhook>),
    Rule(Family, &'static Rule),
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum InterpreterError {
    #[error(transparent)]
    Script(#[from] ScriptError),
    #[error(transparent)]
    Webhook(#[from] WebhookError),
    #[error(transparent)]
    Rule(#[from] RuleError),
    #[error("webhooks are not called without a cluster; leave its configuration out to see the next rule's result")]
    Offline,
}

impl InterpreterError {
    /// Whether the same inputs would fail again.
    pub(crate) fn is_final(&self) -> bool {
        matches!(self, Self::Script(ScriptError::Failed(_)) | Self::Rule(_))
    }

    /// Whether failing took long, or cost a process.
    pub(crate) fn is_costly(&self) -> bool {
        matches!(
            self,
            Self::Script(ScriptError::TimedOut | ScriptError::Crashed) | Self::Webhook(WebhookError::TimedOut(_))
        )
    }
}

impl Interpreter {
    /// The status that the template should have, if any. Scripts and webhooks need the template kept whole.
    pub(crate) async fn aggregate(
        &self,
        input: Input<'_>,
        karmada: Option<&Client>,
        patience: Patience,
    ) -> Result<Option<Value>, InterpreterError> {
        let whole = input.template.whole.as_deref().unwrap_or(RawValue::NULL);
        let mut status = match self {
            Self::Script(_, script) => script.aggregate(whole, input.items, patience).await?,
            Self::Webhook(_, webhook) => {
                webhook.aggregate(karmada.ok_or(InterpreterError::Offline)?, whole, input.items).await?
            }
            Self::Rule(family, rule) => rule.aggregate(*family, input)?,
        };
        if let Some(new) = &mut status {
            let old = input.template.parse_status().map_err(RuleError::from)?.unwrap_or_default();
            keep_times(new, &old, input.items, input.now..=Timestamp::now());
            if self.is_custom() && input.awaits_clusters {
                hold_generation(new, &old, input.template.generation);
            }
        }
        Ok(status)
    }

    pub(crate) fn is_custom(&self) -> bool {
        !matches!(self, Self::Rule(..))
    }

    /// The value of the metrics' `interpreter` label.
    pub(crate) fn label(&self) -> &'static str {
        match self {
            Self::Script(..) => "lua",
            Self::Webhook(..) => "webhook",
            Self::Rule(Family::ThirdParty, _) => "third-party",
            Self::Rule(Family::BuiltIn, _) => "built-in",
        }
    }
}

/// Equal interpreters give equal results for one kind.
impl PartialEq for Interpreter {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Script(name, a), Self::Script(other, b)) => name == other && a.source() == b.source(),
            (Self::Webhook(name, a), Self::Webhook(other, b)) => name == other && a.hook == b.hook,
            (Self::Rule(..), Self::Rule(..)) => true,
            _ => false,
        }
    }
}

impl fmt::Display for Interpreter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Script(name, _) => write!(f, "{CUSTOMIZATION_KIND} {name}"),
            Self::Webhook(name, _) => write!(f, "webhook {name}"),
            Self::Rule(..) => write!(f, "{} rule", self.label()),
        }
    }
}

/// Users' scripts and webhooks at one moment.
#[derive(Default)]
pub(crate) struct Interpreters {
    scripts: HashMap<TypeName, (String, Arc<Script>)>,
    webhooks: BTreeMap<String, Arc<Webhook>>,
}

impl Interpreters {
    pub(crate) fn new<'a>(
        customizations: impl IntoIterator<Item = &'a Customization>,
        configurations: impl IntoIterator<Item = &'a WebhookConfiguration>,
        printing: Printing,
    ) -> Self {
        let mut this = Self::default();
        let by_name: BTreeMap<_, _> = customizations.into_iter().map(|one| (&one.metadata.name, one)).collect();
        for (name, customization) in by_name {
            if let Some(source) = customization.script() {
                let script = || (name.clone(), Arc::new(Script::new(source, printing)));
                this.scripts.entry(customization.target().clone()).or_insert_with(script);
            }
        }
        for configuration in configurations {
            for hook in &configuration.webhooks {
                let name = format!("{}/{}", configuration.metadata.name, hook.name);
                this.webhooks.entry(name).or_insert_with(|| Arc::new(Webhook::new(hook.clone())));
            }
        }
        this
    }

    /// The first that covers a kind: scripts, then webhooks, then compiled-in rules.
    pub(crate) fn find(&self, type_name: &TypeName) -> Option<Interpreter> {
        if let Some((name, script)) = self.scripts.get(type_name) {
            return Some(Interpreter::Script(name.clone(), script.clone()));
        }
        if let Some((name, webhook)) = self.webhooks.iter().find(|(_, webhook)| webhook.hook.covers(type_name)) {
            return Some(Interpreter::Webhook(name.clone(), webhook.clone()));
        }
        rules::find(type_name).map(|(family, rule)| Interpreter::Rule(family, rule))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::plan::fixtures::decode;

    fn customization(name: &str, kind: &str, script: &str) -> Customization {
        let target = json!({"apiVersion": "apps/v1", "kind": kind});
        let operations = json!({"statusAggregation": {"luaScript": script}});
        decode(&json!({"metadata": {"name": name}, "spec": {"target": target, "customizations": operations}}))
    }

    fn configuration(name: &str, operation: &str, kinds: &[&str]) -> WebhookConfiguration {
        let rule = json!({"operations": [operation], "apiGroups": ["apps"], "apiVersions": ["*"], "kinds": kinds});
        decode(&json!({"metadata": {"name": name}, "webhooks": [{"name": "h", "rules": [rule]}]}))
    }

    #[test]
    fn scripts_go_before_webhooks_before_rules_and_then_the_first_name_wins() {
        let customizations = [
            customization("c", "Deployment", "x"),
            customization("b", "Deployment", "x"),
            customization("a", "Deployment", ""),
        ];
        let configurations = [
            configuration("a", "InterpretHealth", &["*"]),
            configuration("b", "AggregateStatus", &["Deployment", "DaemonSet"]),
            configuration("b-2", "*", &["DaemonSet"]),
        ];
        let interpreters = Interpreters::new(&customizations, &configurations, Printing::Discarded);
        for (api_version, kind, expected) in [
            ("apps/v1", "Deployment", Some("ResourceInterpreterCustomization b")),
            ("apps/v2", "Deployment", Some("webhook b/h")),
            ("apps/v1", "DaemonSet", Some("webhook b-2/h")),
            ("apps/v1", "StatefulSet", Some("built-in rule")),
            ("apps.kruise.io/v1alpha1", "DaemonSet", Some("third-party rule")),
            ("autoscaling/v1", "HorizontalPodAutoscaler", None),
        ] {
            let found = interpreters.find(&TypeName { api_version: api_version.into(), kind: kind.into() });
            assert_eq!(found.map(|interpreter| interpreter.to_string()).as_deref(), expected);
        }
    }
}
