//! `wake`: requests for a later tick.

use std::time::{Duration, SystemTime};

use wasmtime::component::Linker;

use super::resources::scope_of;
use super::resources::wit::Scope as WitScope;
use super::{Capability, bindings};
use crate::call::{HookCall, Reply, Scope};
use crate::point::Point;
use crate::types::Error;
use crate::wakes::WakeRequest;

/// A later time than this could not be stored or waited for.
const MAX_MILLIS: u64 = 1 << 46;

bindings! {
    wake = "import piton:hook/wake@1.0.0;",
    imports: { default: trappable },
    with: {
        "piton:hook/types": crate::types::wit,
        "piton:hook/hook-resources": crate::capability::resources::wit,
    },
}

pub struct Waking;

impl Capability for Waking {
    fn link(&self, linker: &mut Linker<HookCall>) -> wasmtime::Result<()> {
        link(linker)
    }
}

fn request(call: &mut HookCall, scope: WitScope) -> Result<&mut WakeRequest, Error> {
    call.require_lasting()?;
    let scope = scope_of(call, scope)?;
    let point = match scope {
        Scope::Task => Point::Tick,
        Scope::Allocation => Point::AllocTick,
        Scope::Node => Point::NodeTick,
    };
    if !call.description.points.contains_key(&point) {
        return call.refuse(format_args!("it asked for a {point}, and does not export that point"));
    }
    Ok(call.effects.ticks.entry(scope).or_default())
}

impl wit::Host for HookCall {
    fn after(&mut self, scope: WitScope, delay_ms: u64) -> Reply<()> {
        let delay = Duration::from_millis(delay_ms.min(MAX_MILLIS));
        Ok(request(self, scope)
            .map(|it| it.after = Some(it.after.map_or(delay, |other| other.min(delay)))))
    }

    fn at(&mut self, scope: WitScope, unix_ms: u64) -> Reply<()> {
        let time = SystemTime::UNIX_EPOCH + Duration::from_millis(unix_ms.min(MAX_MILLIS));
        Ok(request(self, scope).map(|it| it.at = Some(it.at.map_or(time, |other| other.min(time)))))
    }
}
