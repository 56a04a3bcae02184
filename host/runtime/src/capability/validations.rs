//! `validations`: the config or the block that a hook is asked to check.

use std::sync::Arc;

use piton_os::sync::blocking;
use piton_parser::JobText;
use wasmtime::component::{Linker, Resource};

use super::{Capability, bindings, documents};
use crate::call::{HookCall, Reply};
use crate::submission::Findings;
use crate::types::Error;

bindings! {
    validations = "import piton:hook/validations@1.0.0;",
    imports: { "piton:hook/validations.[method]validation.check-job": async | trappable, default: trappable },
    with: {
        "piton:hook/types": crate::types::wit,
        "piton:hook/documents": crate::capability::documents::wit,
        "piton:hook/validations.validation": super::Validation,
    },
}

pub struct Validations;

impl Capability for Validations {
    fn link(&self, linker: &mut Linker<HookCall>) -> wasmtime::Result<()> {
        link(linker)
    }
}

pub type Validation = Arc<crate::submission::Validation>;
type Handle = Resource<Validation>;

/// Each with the path of its setting.
type Remarks = Vec<(Vec<String>, String)>;

fn note(
    call: &mut HookCall,
    validation: &Handle,
    path: Vec<String>,
    message: &str,
    list: fn(&mut Findings) -> &mut Remarks,
) -> wasmtime::Result<()> {
    call.output.charge(message.len() + path.iter().map(|it| it.len() + 1).sum::<usize>())?;
    let message = call.presentable(message);
    list(&mut call.table.get(validation)?.findings.lock()).push((path, message));
    Ok(())
}

impl wit::Host for HookCall {}

impl wit::HostValidation for HookCall {
    fn block(&mut self, validation: Handle) -> wasmtime::Result<Option<documents::wit::Block>> {
        let block = self.table.get(&validation)?.block.as_ref();
        Ok(block.and_then(|(job, at)| job.blocks().get(*at).copied().map(documents::block)))
    }

    fn point_at(&mut self, validation: Handle, path: Vec<String>) -> wasmtime::Result<()> {
        self.table.get(&validation)?.findings.lock().error_path = path;
        Ok(())
    }

    fn add_error(
        &mut self,
        validation: Handle,
        path: Vec<String>,
        message: String,
    ) -> wasmtime::Result<()> {
        note(self, &validation, path, &message, |findings| &mut findings.errors)
    }

    fn add_lack(
        &mut self,
        validation: Handle,
        path: Vec<String>,
        message: String,
    ) -> wasmtime::Result<()> {
        note(self, &validation, path, &message, |findings| &mut findings.lacks)
    }

    fn warn(
        &mut self,
        validation: Handle,
        path: Vec<String>,
        message: String,
    ) -> wasmtime::Result<()> {
        note(self, &validation, path, &message, |findings| &mut findings.warnings)
    }

    fn require_grant(&mut self, _: Handle, name: String) -> Reply<()> {
        if self.grants().has(&name) {
            return Ok(Ok(()));
        }
        let wanted = self.description.manifest.wants.line(&name);
        let line = self.presentable(&wanted.unwrap_or_else(|| format!("{name} = …")));
        Ok(Err(Error::Failed(format!(
            "it lacks a grant; add to its hook block: grant {{ {line} }}"
        ))))
    }

    async fn check_job(&mut self, validation: Handle, job: String) -> Reply<()> {
        let owned = self.table.get(&validation)?.owned.clone();
        let Ok(object) = serde_json::from_str(&job) else {
            return Ok(self.refuse("a job to check must be a JSON object"));
        };
        let read = blocking(move || JobText::from_json(object).read(owned)).await;
        Ok(read.map(drop).map_err(|error| Error::Failed(format!("{}; {}", error.cause, error.fix))))
    }

    fn drop(&mut self, validation: Handle) -> wasmtime::Result<()> {
        Ok(self.table.delete(validation).map(drop)?)
    }
}
