//! Finds what would keep a template from being rendered, before its job is accepted.

use piton_hook::documents::{self, Template};
use piton_hook::{Result, Validation, variables};

use crate::functions::{self, Function, sockaddr};
use crate::language::{self, Call};
use crate::sources;

const NO_CONSUL: &str = "no Consul is configured; name one in the config of the services hook";

pub fn run(validation: &Validation) -> Result {
    let Some(block) = validation.block() else { return piton_hook::no_config() };
    let template: Template = serde_json::from_str(&block.body)?;
    // A source is in the task's directory, which does not exist yet.
    let Some(text) = &template.data else { return Ok(()) };
    let calls = match language::calls(text, &template.left_delimiter, &template.right_delimiter) {
        Ok(calls) => calls,
        Err(error) => {
            return validation
                .refuse("data", format_args!("its text is not supported, at its {error}"));
        }
    };
    let (mut is_live, mut seen) = (false, Vec::new());
    for call in &calls {
        let Some((arity, function)) = functions::find(call.function) else { continue };
        let outcome = match function {
            Function::NotSupported => Err("this function is not supported".into()),
            Function::Source => {
                arity.check(call.arguments).map(|()| is_live = true).map_err(unsupported)
            }
            _ if call.function == "sockaddr" => {
                call.first.as_deref().map_or(Ok(()), sockaddr::check)
            }
            _ => arity.check(call.arguments).map_err(unsupported),
        };
        let key =
            (call.function, call.first.as_ref().filter(|_| call.function.starts_with("nomadVar")));
        if let Err(why) = outcome {
            validation.add_error(&["data".into()], &said(call, &why));
        } else if matches!(function, Function::Source) && !seen.contains(&key) {
            seen.push(key);
            check_source(validation, &block, call)?;
        }
    }
    let grant = match template.change_mode.as_str() {
        "script" => "exec",
        mode => mode,
    };
    if is_live && !template.once && grant != "noop" {
        validation.require_grant(grant)
    } else {
        Ok(())
    }
}

fn unsupported(why: String) -> String {
    format!("this call is not supported, since {why}")
}

fn said(call: &Call, what: &str) -> String {
    format!("line {} of the template: {}: {what}", call.line, call.function)
}

fn check_source(validation: &Validation, block: &documents::json::Block, call: &Call) -> Result {
    let (place, said) = (["data".to_owned()], |what: &str| said(call, what));
    match call.function {
        "nomadVar" | "nomadVarExists" => {
            let Some(written) = &call.first else { return Ok(()) };
            let path = sources::split_variable(written, &documents::job()?.namespace)?;
            match variables::read()?.get(path) {
                Ok(None) if call.function == "nomadVar" => {
                    validation.warn(&place, &said(&format!("the task waits until `piton var put` has stored {path:?}")));
                }
                Ok(_) => {}
                Err(why) => validation.add_lack(&place, &said(&format!("{path:?} is not a variable of this job, group or task; for the hook \"template\", {why}"))),
            }
        }
        "secret" | "secrets" => {
            let job = documents::job()?;
            let group = block.group.as_ref().and_then(|name| job.group.get(name));
            let task =
                group.zip(block.task.as_ref()).and_then(|(group, name)| group.task.get(name));
            let levels = [Some(&job.others), group.map(|it| &it.others), task.map(|it| &it.others)];
            if !levels.into_iter().flatten().any(|blocks| blocks.contains_key("vault")) {
                validation.add_error(&place, &said("reading Vault without a token is not supported; give the task a `vault` block"));
            }
            validation.require_grant("ask")?;
        }
        "keyExists" | "keyOrDefault" if !sources::has_consul()? => {
            validation.warn(&place, &said(&format!("no key exists, since {NO_CONSUL}")))
        }
        "key" | "ls" | "safeLs" | "tree" | "safeTree" | "node" | "nodes" | "datacenters"
            if !sources::has_consul()? =>
        {
            validation.add_lack(&place, &said(NO_CONSUL));
        }
        "service" | "services" | "nomadService" | "nomadServices" => {
            validation.require_grant("resources")?
        }
        _ => {}
    }
    Ok(())
}
