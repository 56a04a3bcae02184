//! The node's keys `<hook>/service/<name>/<id>`, which `piton service` lists whoever wrote them.

use serde::Deserialize;

use crate::resources::SavedResources;

/// What the keys start with under which templates look for services.
pub const KEYS: &str = "services/service/";

/// The service that a watch of these keys is about, or `Some(None)` if it is about all.
pub(crate) fn watched_by(pattern: &str) -> Option<Option<&str>> {
    Some(pattern.strip_prefix(KEYS)?.split_once('/').map(|(name, _)| name))
}

/// One instance of a service.
#[derive(Deserialize)]
pub struct Registration {
    pub name: String,
    pub id: String,
    pub namespace: String,
    pub address: String,
    pub port: u16,
    #[serde(default)]
    pub job: String,
    #[serde(default)]
    pub allocation: String,
    #[serde(default)]
    pub provider: String,
    #[serde(default)]
    pub tags: Vec<String>,
    #[serde(default)]
    pub checks: Vec<Check>,
}

#[derive(Deserialize)]
pub struct Check {
    pub name: String,
    /// `passing`, `warning` or `critical`.
    pub status: String,
    #[serde(default)]
    pub output: String,
}

/// A value of another shape is an ordinary resource.
pub fn registrations(node: &SavedResources) -> Vec<Registration> {
    let listed = node.entries.iter().filter(|(key, _)| key.split('/').nth(1) == Some("service"));
    listed.filter_map(|(_, entry)| serde_json::from_slice(&entry.value.0).ok()).collect()
}
