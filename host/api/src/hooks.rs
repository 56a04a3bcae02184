//! The calls about hooks, and about what they share and owe.

use piton_os::sync::blocking;

use crate::error::{Error, ErrorKind, Result};
use crate::proto::api::{Debt, Hook, Resources, Span};
use crate::{Agent, status};

/// Which failed call [`Agent::capture`] gives, and how much of it.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct CaptureOptions {
    hook: Option<String>,
    sensitive: bool,
}

impl CaptureOptions {
    /// The latest of any hook, without what may be secret.
    pub fn new() -> Self {
        Self::default()
    }

    /// The latest of this hook.
    pub fn hook(self, name: impl Into<String>) -> Self {
        Self { hook: Some(name.into()), ..self }
    }

    /// With HTTP bodies, commands' output and files. What the hook marked as secret stays hidden.
    pub fn sensitive(self) -> Self {
        Self { sensitive: true, ..self }
    }
}

impl Agent {
    /// The installed hooks, in order.
    pub fn hooks(&self) -> Vec<Hook> {
        self.node().hooks.list().iter().map(|hook| status::hooks::hook(hook)).collect()
    }

    /// Reads the config and the hooks' files again, and swaps all hooks at once. If anything is
    /// wrong with them, the old ones stay. After the swap, it fails if other settings have changed,
    /// since those need a restart.
    pub async fn reload_hooks(&self) -> Result<()> {
        let shared = self.shared.clone();
        let mut config = blocking(move || shared.settings.load()).await?;
        let running = &self.node().config;
        let hooks = std::mem::replace(&mut config.hooks, running.hooks.clone());
        self.check_ready()?;
        self.shared.placer.node().clone().reload_hooks(hooks).await.map_err(Error::of)?;
        match config == *running {
            true => Ok(()),
            false => Err(ErrorKind::Refused.because(
                "the hooks are reloaded, but the config's other changes are not in effect; restart \
                 the agent for those, which leaves its tasks running",
            )),
        }
    }

    /// What hooks share within an allocation and its tasks.
    pub fn allocation_resources(&self, allocation: &str) -> Result<Resources> {
        let alloc = self.alloc(allocation)?;
        let (snapshot, placement) = (alloc.scope().resources.snapshot(), alloc.placement());
        Ok(status::hooks::resources(&snapshot, |_| &placement.job.sensitive))
    }

    /// What hooks share among all allocations, leases included.
    pub fn node_resources(&self) -> Resources {
        let snapshot = self.node().hooks.services().node_resources.snapshot();
        let sensitive = self.sensitive_values();
        status::hooks::resources(&snapshot, |holder| {
            sensitive.get(holder).map_or(&[], Vec::as_slice)
        })
    }

    /// An allocation's hook calls since the agent started, in the order in which they began.
    pub fn trace(&self, allocation: &str) -> Result<Vec<Span>> {
        let mut spans = self.alloc(allocation)?.scope().journal.spans();
        spans.sort_by_key(|span| span.start);
        Ok(spans.iter().map(status::hooks::span).collect())
    }

    /// An allocation's latest hook call that failed, as a file for `piton hook test`.
    pub fn capture(&self, allocation: &str, options: CaptureOptions) -> Result<String> {
        let (alloc, captures) = (self.alloc(allocation)?, &self.node().hooks.services().captures);
        let found = captures.latest(&alloc.scope().id, options.hook.as_deref());
        found.map(|capture| capture.case(options.sensitive)).ok_or_else(|| {
            let whose = options.hook.map(|name| format!(" of the hook {name:?}")).unwrap_or_default();
            ErrorKind::NotFound.because(format!(
                "no failed call{whose} is kept for this allocation; the agent keeps only its latest \
                 ones, until it restarts, so have the call fail again"
            ))
        })
    }

    /// The cleanups that hooks owe, in every namespace and for the node, oldest first.
    pub fn debts(&self) -> Vec<Debt> {
        let mut debts: Vec<_> = self.node().debts().all().iter().map(status::hooks::debt).collect();
        debts.sort_by_key(|debt| debt.create_time);
        debts
    }

    /// Gives a debt up. Whatever it was to clean up stays.
    pub async fn write_off_debt(&self, id: &str) -> Result<Debt> {
        self.check_ready()?;
        let ledger = self.node().debts();
        let found = ledger.all().into_iter().find(|it| it.debt.id == id).ok_or_else(|| {
            ErrorKind::NotFound.because(format!(
                "there is no debt {id:?}; `piton debt list` shows their whole ids"
            ))
        })?;
        ledger
            .write_off(&found.debt)
            .await
            .map_err(piton_lifecycle::Error::from)
            .map_err(Error::of)?;
        Ok(status::hooks::debt(&found))
    }
}
