//! The calls about variables and services.

use piton_runtime::services::{Registration, registrations};
use piton_runtime::{CommitError, StoredVariable};
use piton_spec::id::Namespace;
use piton_spec::secret::{Secret, Secrets, redact};
use piton_spec::variable::{Variable, check_path};

use crate::Agent;
use crate::error::{Error, ErrorKind, Result};
use crate::handle::the_servers;
use crate::proto::api;

impl Agent {
    /// Stores a variable in place of any at its path, and returns it without its items. With a
    /// `check_index`, the one there must have that `modify_index`, or with 0 must be missing.
    pub async fn put_variable(
        &self,
        path: &str,
        items: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
        check_index: Option<u64>,
    ) -> Result<api::Variable> {
        let items =
            items.into_iter().map(|(key, it)| (key.into(), Secret::new(it.into()))).collect();
        let variable = Variable { namespace: self.namespace()?, path: path.into(), items };
        variable.check().map_err(|why| ErrorKind::Invalid.because(why))?;
        self.change_variable(variable, check_index).await?;
        Ok(api::Variable { items: Default::default(), ..self.variable(path)? })
    }

    /// Removes a variable, if there is one. `check_index` is as for [`Agent::put_variable`].
    pub async fn purge_variable(&self, path: &str, check_index: Option<u64>) -> Result<()> {
        check_path(path).map_err(|why| ErrorKind::Invalid.because(why))?;
        self.change_variable(
            Variable { namespace: self.namespace()?, path: path.into(), items: Secrets::new() },
            check_index,
        )
        .await
    }

    async fn change_variable(&self, variable: Variable, check_index: Option<u64>) -> Result<()> {
        let changed = self
            .core(if variable.items.is_empty() { "var purge" } else { "var put" })?
            .node
            .hooks
            .services()
            .variables
            .change(variable, check_index)
            .await;
        changed.map_err(|error| match error {
            CommitError::Refused(why) => ErrorKind::Refused.because(why),
            CommitError::Store(error) => Error::of(piton_lifecycle::Error::from(error)),
        })
    }

    /// One variable with its items, which are secrets.
    pub fn variable(&self, path: &str) -> Result<api::Variable> {
        let namespace = self.namespace()?;
        self.shared.placer.own().ok_or_else(|| the_servers("var get"))?;
        let stored =
            self.node().hooks.services().variables.get(&namespace, path).ok_or_else(|| {
                ErrorKind::NotFound
                    .because(format!("there is no variable {path:?} in namespace {namespace}"))
            })?;
        let items =
            stored.items.iter().map(|(key, value)| (key.clone(), value.expose().into())).collect();
        Ok(api::Variable { items, ..without_items(&namespace, path.into(), &stored) })
    }

    /// The namespace's variables, without their items.
    pub fn variables(&self) -> Vec<api::Variable> {
        let all = self.node().hooks.services().variables.list().into_iter();
        let own = all.filter(|(namespace, ..)| self.covers(namespace));
        own.map(|(namespace, path, stored)| without_items(&namespace, path, &stored)).collect()
    }

    /// Each instance of each of the namespace's services.
    pub fn services(&self) -> Vec<api::ServiceRegistration> {
        let mut all = registrations(&self.node().hooks.services().node_resources.snapshot());
        all.retain(|it| {
            Namespace::new(&*it.namespace).is_ok_and(|namespace| self.covers(&namespace))
        });
        let sensitive = self.sensitive_values();
        let shown = |it: Registration| {
            let sensitive = sensitive.get(&it.allocation).map_or(&[][..], Vec::as_slice);
            service(it, sensitive)
        };
        all.into_iter().map(shown).collect()
    }
}

fn without_items(namespace: &Namespace, path: String, stored: &StoredVariable) -> api::Variable {
    let nanos = |millis: u64| millis.saturating_mul(1_000_000).try_into().unwrap_or(i64::MAX);
    api::Variable {
        namespace: namespace.to_string(),
        path,
        items: Default::default(),
        create_index: stored.create_index,
        modify_index: stored.modify_index,
        create_time: nanos(stored.created_ms),
        modify_time: nanos(stored.modified_ms),
    }
}

fn service(it: Registration, sensitive: &[Secret]) -> api::ServiceRegistration {
    let worst = ["critical", "warning"]
        .into_iter()
        .find(|status| it.checks.iter().any(|check| check.status == *status));
    let checks = it.checks.into_iter().map(|it| api::ServiceCheck {
        name: it.name,
        status: it.status,
        output: redact(&it.output, sensitive),
    });
    api::ServiceRegistration {
        id: it.id,
        service_name: it.name,
        namespace: it.namespace,
        job_id: it.job,
        alloc_id: it.allocation,
        provider: it.provider,
        address: redact(&it.address, sensitive),
        port: it.port.into(),
        tags: it.tags.iter().map(|tag| redact(tag, sensitive)).collect(),
        status: worst.unwrap_or("passing").into(),
        checks: checks.collect(),
    }
}
