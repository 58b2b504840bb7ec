//! The body of a REST submission. As in Hadoop, numbers and booleans may come as text, and a list
//! of one may come without its brackets.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use keddah_http::{Answer, Problem};
use keddah_model::*;
use keddah_wire::{Credentials, tokens};

#[derive(Default)]
struct Scalar<T>(T);

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Scalar<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = match Value::deserialize(deserializer)? {
            Value::String(text) => text,
            other => other.to_string(),
        };
        text.parse().map(Self).map_err(|error| Error::custom(format!("{text}: {error}")))
    }
}

fn list<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    let items = match Value::deserialize(deserializer)? {
        Value::Array(items) => items,
        one => vec![one],
    };
    items.into_iter().map(|item| T::deserialize(item).map_err(Error::custom)).collect()
}

#[derive(Deserialize)]
#[serde(bound = "V: DeserializeOwned")]
struct Entries<V> {
    #[serde(default, deserialize_with = "list")]
    entry: Vec<Entry<V>>,
}

#[derive(Deserialize)]
struct Entry<V> {
    key: String,
    value: V,
}

fn map<V, T>(
    entries: Option<Entries<V>>,
    convert: impl Fn(V) -> Answer<T>,
) -> Answer<BTreeMap<String, T>> {
    let entries = entries.into_iter().flat_map(|entries| entries.entry);
    entries.map(|entry| Ok((entry.key, convert(entry.value)?))).collect()
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct RestSubmission {
    application_id: ApplicationId,
    application_name: Option<String>,
    application_type: Option<String>,
    queue: Option<String>,
    priority: Option<Scalar<i32>>,
    #[serde(default)]
    am_container_spec: RestLaunchContext,
    #[serde(default, rename = "unmanaged-AM")]
    unmanaged: Scalar<bool>,
    #[serde(default)]
    max_app_attempts: Scalar<u32>,
    #[serde(default)]
    resource: RestResource,
    #[serde(default)]
    keep_containers_across_application_attempts: Scalar<bool>,
    application_tags: Option<Tags>,
    #[serde(default)]
    attempt_failures_validity_interval: Scalar<i64>,
    app_node_label_expression: Option<String>,
    am_container_node_label_expression: Option<String>,
    log_aggregation_context: Option<RestLogAggregation>,
}

#[derive(Deserialize)]
struct Tags {
    #[serde(default, deserialize_with = "list")]
    tag: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RestResource {
    memory: Scalar<u64>,
    #[serde(rename = "vCores")]
    vcores: Scalar<u32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct RestLogAggregation {
    log_include_pattern: Option<String>,
    log_exclude_pattern: Option<String>,
    rolled_log_include_pattern: Option<String>,
    rolled_log_exclude_pattern: Option<String>,
    log_aggregation_policy_class_name: Option<String>,
    log_aggregation_policy_parameters: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct RestLaunchContext {
    local_resources: Option<Entries<RestLocalResource>>,
    environment: Option<Entries<Scalar<String>>>,
    commands: Option<Commands>,
    service_data: Option<Entries<String>>,
    credentials: Option<RestCredentials>,
    application_acls: Option<Entries<String>>,
}

#[derive(Deserialize)]
struct Commands {
    #[serde(default, deserialize_with = "list")]
    command: Vec<String>,
}

#[derive(Default, Deserialize)]
struct RestCredentials {
    tokens: Option<Entries<String>>,
    secrets: Option<Entries<String>>,
}

#[derive(Deserialize)]
struct RestLocalResource {
    resource: String,
    #[serde(rename = "type")]
    kind: ResourceKind,
    visibility: Visibility,
    #[serde(default)]
    size: Scalar<i64>,
    timestamp: Scalar<i64>,
    pattern: Option<String>,
}

/// In either alphabet, as Hadoop takes it.
fn base64(text: String) -> Answer<Vec<u8>> {
    let text = text.trim_end_matches('=').replace('+', "-").replace('/', "_");
    BASE64_URL_SAFE_NO_PAD
        .decode(text)
        .map_err(|_| Problem::bad_request("secrets and service data are base64"))
}

impl RestLocalResource {
    fn into_model(self) -> Answer<LocalResource> {
        let url = url::Url::parse(&self.resource).map_err(|error| {
            Problem::bad_request(format!("resource {}: {error}", mask_secrets(&self.resource)))
        })?;
        // This decoder is for forms, so their separators are hidden from it first.
        let path = url.path().replace('+', "%2B").replace('&', "%26").replace('=', "%3D");
        let path = url::form_urlencoded::parse(path.as_bytes()).map(|(path, _)| path).collect();
        let password = url.password().map(|password| format!(":{password}")).unwrap_or_default();
        let url = ResourceUrl {
            scheme: url.scheme().to_owned(),
            user_info: Some(format!("{}{password}", url.username()))
                .filter(|text| !text.is_empty()),
            host: url.host_str().map(str::to_owned),
            port: url.port(),
            path,
        };
        let Self { kind, visibility, pattern, .. } = self;
        Ok(LocalResource {
            url,
            size: self.size.0,
            timestamp: self.timestamp.0,
            kind,
            visibility,
            pattern,
        })
    }
}

impl RestLaunchContext {
    fn into_model(self) -> Answer<LaunchContext> {
        let token = |text: String| {
            tokens::from_text(&text).ok_or_else(|| Problem::bad_request("a malformed token"))
        };
        let RestCredentials { tokens, secrets } = self.credentials.unwrap_or_default();
        let credentials =
            Credentials { tokens: map(tokens, token)?, secrets: map(secrets, base64)? };
        let mut acls = map(self.application_acls, Ok)?;
        Ok(LaunchContext {
            resources: map(self.local_resources, RestLocalResource::into_model)?,
            credentials: credentials.encode(),
            service_data: map(self.service_data, base64)?,
            environment: map(self.environment, |value| Ok(value.0))?,
            commands: self.commands.map(|commands| commands.command).unwrap_or_default(),
            view_acl: acls.remove("VIEW_APP"),
            modify_acl: acls.remove("MODIFY_APP"),
            retry: RetryContext::default(),
        })
    }
}

impl RestSubmission {
    pub fn into_model(self) -> Answer<Submission> {
        let resource = Resource::new(self.resource.memory.0, self.resource.vcores.0);
        let master_request = self.am_container_node_label_expression.map(|label| ResourceRequest {
            label: Some(label),
            ..ResourceRequest::anywhere(resource.clone(), 1)
        });
        let defaults =
            Submission::new(self.application_id, self.am_container_spec.into_model()?, resource);
        Ok(Submission {
            name: self.application_name.unwrap_or(defaults.name),
            queue: self.queue.unwrap_or(defaults.queue),
            priority: self.priority.map(|priority| priority.0),
            unmanaged: self.unmanaged.0,
            max_attempts: self.max_app_attempts.0,
            application_type: self.application_type.unwrap_or(defaults.application_type),
            keep_containers: self.keep_containers_across_application_attempts.0,
            tags: self.application_tags.map(|tags| tags.tag).unwrap_or_default(),
            failure_validity_ms: Some(self.attempt_failures_validity_interval.0)
                .filter(|ms| *ms > 0),
            log_aggregation: self.log_aggregation_context.map(|context| LogAggregationContext {
                include: context.log_include_pattern,
                exclude: context.log_exclude_pattern,
                rolled_include: context.rolled_log_include_pattern,
                rolled_exclude: context.rolled_log_exclude_pattern,
                policy_class: context.log_aggregation_policy_class_name,
                policy_parameters: context.log_aggregation_policy_parameters,
            }),
            label: self.app_node_label_expression,
            master_requests: master_request.into_iter().collect(),
            ..defaults
        })
    }
}
