//! `task-env`: the variables of the task that is about to start.

use std::collections::{BTreeMap, BTreeSet};

use piton_spec::hook::GrantForm;
use piton_spec::secret::Secret;
use wasmtime::component::Linker;

use super::{Capability, bindings};
use crate::call::{HookCall, Reply};
use crate::grant::Grant;
use crate::outputs::EnvValue;
use crate::types::Error;

const GRANT: Grant = Grant {
    name: "env",
    form: GrantForm::Flag,
    allows: "set variables",
    needed: "to set variables",
    imports: &[("piton:hook/task-env", &["set", "set-secret"])],
};

const SECRETS: Grant = Grant {
    name: "secret_env",
    form: GrantForm::Flag,
    allows: "read secret variables",
    needed: "only to read the secret variables that other hooks set",
    imports: &[("piton:hook/task-env", &["read"])],
};

const MAX_KEY_BYTES: usize = 256;
const MAX_VALUE_BYTES: usize = 64 << 10;
/// In one call.
const MAX_VALUES: usize = 512;
const MAX_TOTAL_VALUE_BYTES: usize = 1 << 20;

bindings! {
    task_env = "import piton:hook/task-env@1.0.0;",
    imports: { default: trappable },
    with: { "piton:hook/types": crate::types::wit },
}

pub struct Env;

impl Capability for Env {
    fn grants(&self) -> &'static [Grant] {
        &[GRANT, SECRETS]
    }

    fn link(&self, linker: &mut Linker<HookCall>) -> wasmtime::Result<()> {
        link(linker)
    }
}

fn check_variable(call: &mut HookCall, name: &str, text: &str) -> Result<(), Error> {
    call.require(&GRANT)?;
    call.starting_task()?;
    let env = &call.effects.outputs.env;
    let bytes: usize = env.values().map(|(_, value)| value.expose().len()).sum();
    if name.is_empty() || name.len() > MAX_KEY_BYTES || name.contains(['=', '\0']) {
        call.refuse(format_args!(
            "a variable's name has 1 to {MAX_KEY_BYTES} bytes, without '=' or NUL"
        ))
    } else if text.len() > MAX_VALUE_BYTES || text.contains('\0') {
        call.refuse(format_args!(
            "the value of {name:?} has a NUL, or over {MAX_VALUE_BYTES} bytes"
        ))
    } else if env.len() >= MAX_VALUES || bytes + text.len() > MAX_TOTAL_VALUE_BYTES {
        call.refuse(format_args!(
            "a call sets at most {MAX_VALUES} variables and {MAX_TOTAL_VALUE_BYTES} bytes"
        ))
    } else {
        Ok(())
    }
}

fn set_variable(call: &mut HookCall, name: String, text: String, is_secret: bool) -> Reply<()> {
    if let Err(refusal) = check_variable(call, &name, &text) {
        return Ok(Err(refusal));
    }
    // A value with a marked secret in it is itself one.
    let value = if is_secret || call.reveals_secret(text.as_bytes()) {
        call.hide(&text)?;
        EnvValue::Secret(Secret::new(text))
    } else {
        EnvValue::Plain(text)
    };
    call.effects.outputs.env.insert(name, (call.hook.name.clone(), value));
    Ok(Ok(()))
}

impl wit::Host for HookCall {
    fn read(&mut self) -> Reply<Vec<wit::Variable>> {
        let task = match self.starting_task() {
            Ok(task) => task,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let plain = task.live.default_env(&task.spec).into_iter().chain(task.env());
        let mut all: BTreeMap<_, _> =
            plain.map(|(name, text)| (name, EnvValue::Plain(text))).collect();
        let of_hooks = task.live.outputs().env.into_iter().chain(self.effects.outputs.env.clone());
        all.extend(of_hooks.map(|(name, (_, value))| (name, value)));
        let (mut values, mut secrets) = (Vec::new(), BTreeSet::new());
        for (name, value) in all {
            let secret = matches!(value, EnvValue::Secret(_));
            let value =
                (!secret || SECRETS.is_in(self.grants())).then(|| value.expose().to_owned());
            value.iter().filter(|_| secret).try_for_each(|text| self.hide(text))?;
            secrets.extend(secret.then(|| name.clone()));
            values.push((name, value));
        }
        let variable = |(name, value): (String, Option<String>)| wit::Variable {
            secret: value.is_none() || secrets.contains(&name),
            name,
            value,
        };
        Ok(Ok(self.tape.fact("task-env.read", &[], values).into_iter().map(variable).collect()))
    }

    fn set(&mut self, name: String, value: String) -> Reply<()> {
        set_variable(self, name, value, false)
    }

    fn set_secret(&mut self, name: String, value: String) -> Reply<()> {
        self.hide(&value)?;
        set_variable(self, name, value, true)
    }
}
