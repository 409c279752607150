//! The two kinds by which users bring their own aggregation: Lua customizations and webhook configurations.

use k8s_openapi::api::admissionregistration::v1::WebhookClientConfig;
use serde::Deserialize;

use super::TypeName;

pub(crate) const CUSTOMIZATION_KIND: &str = "ResourceInterpreterCustomization";
pub(crate) const WEBHOOK_CONFIGURATION_KIND: &str = "ResourceInterpreterWebhookConfiguration";
pub(crate) const OPERATION: &str = "AggregateStatus";

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
pub(crate) struct Named {
    pub(crate) name: String,
}

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
pub(crate) struct Customization {
    pub(crate) metadata: Named,
    spec: CustomizationSpec,
}

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
struct CustomizationSpec {
    target: TypeName,
    customizations: Operations,
}

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(rename_all = "camelCase")]
struct Operations {
    status_aggregation: Option<Script>,
}

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
struct Script {
    lua_script: String,
}

impl Customization {
    pub(crate) fn target(&self) -> &TypeName {
        &self.spec.target
    }

    /// The aggregation script, unless it is missing or empty.
    pub(crate) fn script(&self) -> Option<&str> {
        let script = &self.spec.customizations.status_aggregation.as_ref()?.lua_script;
        (!script.is_empty()).then_some(script)
    }
}

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
pub(crate) struct WebhookConfiguration {
    pub(crate) metadata: Named,
    pub(crate) webhooks: Vec<Hook>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Hook {
    pub(crate) name: String,
    pub(crate) client_config: WebhookClientConfig,
    pub(crate) timeout_seconds: Option<i64>,
    pub(crate) interpreter_context_versions: Vec<String>,
    rules: Vec<HookRule>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
struct HookRule {
    operations: Vec<String>,
    api_groups: Vec<String>,
    api_versions: Vec<String>,
    kinds: Vec<String>,
}

impl Hook {
    pub(crate) fn covers(&self, type_name: &TypeName) -> bool {
        let allows = |list: &[String], wanted: &str| list.iter().any(|entry| entry == "*" || entry == wanted);
        let (group, version) = type_name.group_and_version();
        self.rules.iter().any(|rule| {
            allows(&rule.operations, OPERATION)
                && allows(&rule.api_groups, group)
                && allows(&rule.api_versions, version)
                && allows(&rule.kinds, &type_name.kind)
        })
    }
}
