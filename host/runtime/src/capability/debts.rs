//! `debts`: cleanups that the agent remembers for a hook.

use std::sync::Arc;
use std::time::Duration;

use piton_spec::id::AllocId;
use piton_state::store::Batch;
use wasmtime::component::{Linker, Resource};

use super::context::Alloc;
use super::{Capability, bindings, getters};
use crate::call::{HookCall, Reply, try_later};
use crate::debt::Due;
use crate::ledger::{Hold, OweError};
use crate::point::Point;
use crate::subject::Subject;
use crate::types::Error;

const MAX_NAME_BYTES: usize = 256;
const MAX_DATA_BYTES: usize = 16 << 10;
const MAX_DEBTS_PER_CALL: usize = 1024;

bindings! {
    debts = "import piton:hook/debts@1.0.0;",
    imports: {
        "piton:hook/debts.owe": async | trappable,
        "piton:hook/debts.cancel": async | trappable,
        default: trappable,
    },
    with: {
        "piton:hook/types": crate::types::wit,
        "piton:hook/spec": crate::capability::spec::wit,
        "piton:hook/context": crate::capability::context::wit,
        "piton:hook/debts.debt": super::Debt,
    },
}

pub struct Debts;

impl Capability for Debts {
    fn link(&self, linker: &mut Linker<HookCall>) -> wasmtime::Result<()> {
        link(linker)
    }
}

pub type Debt = Arc<crate::debt::Debt>;

/// Dropped with the call, however that ends.
#[derive(Default)]
struct Holds(Vec<Hold>);

fn alloc_id(call: &HookCall) -> Option<AllocId> {
    call.subject().alloc().map(|alloc| alloc.id.clone())
}

fn due(call: &mut HookCall, due: wit::Due) -> Result<Due, Error> {
    Ok(match due {
        wit::Due::Now => Due::Now,
        wit::Due::AllocationEnd => call.alloc().map(|_| Due::AllocationEnd)?,
        wit::Due::TaskExit => match (call.task()?, call.request.point) {
            (task, Point::Prestart) => Due::TaskExit(task.spec.name.clone()),
            (task, _) if task.live.process().is_some() => Due::TaskExit(task.spec.name.clone()),
            _ => Due::CalledIn,
        },
    })
}

async fn owe(
    call: &mut HookCall,
    name: String,
    data: Vec<u8>,
    when: wit::Due,
) -> Result<(), Error> {
    call.require_lasting()?;
    if !call.description.points.contains_key(&Point::Settle) {
        return call.refuse("it can owe nothing, since it does not export the settle point");
    } else if name.is_empty() || name.len() > MAX_NAME_BYTES || data.len() > MAX_DATA_BYTES {
        return call.refuse(format_args!(
            "a debt has a name of 1 to {MAX_NAME_BYTES} bytes, and at most {MAX_DATA_BYTES} bytes of data"
        ));
    } else if call.states.get::<Holds>().0.len() >= MAX_DEBTS_PER_CALL {
        return call.refuse(format_args!("a call records at most {MAX_DEBTS_PER_CALL} debts"));
    }
    call.check_storable(name.as_bytes())?;
    call.check_storable(&data)?;
    let debt = crate::debt::Debt {
        due: due(call, when)?,
        cleanup_wait: if call.hook.background { Duration::ZERO } else { call.hook.cleanup_wait },
        ..crate::debt::Debt::new(call.hook.name.clone(), alloc_id(call), name, data)
    };
    let settled = match call.subject() {
        Subject::Debt(debt, _) => Some(&**debt),
        _ => None,
    };
    match call.services.debts.owe(debt, call.subject().alloc(), settled) {
        Ok(hold) => call.states.get::<Holds>().0.push(hold),
        Err(OweError::Refused(why)) => return call.refuse(why),
        Err(OweError::Settling(ended)) => {
            call.wake_on([ended]);
            return Err(try_later("an earlier debt of that name is being settled"));
        }
    }
    call.services.store.commit(Batch::default()).await.map_err(try_later)
}

async fn cancel(call: &mut HookCall, name: String) -> Result<(), Error> {
    call.require_lasting()?;
    let debt = call.services.debts.named(alloc_id(call), &call.hook.name, name);
    debt.iter().for_each(|debt| call.services.debts.remove(debt));
    call.services.store.commit(Batch::default()).await.map_err(try_later)
}

impl wit::Host for HookCall {
    async fn owe(&mut self, name: String, data: Vec<u8>, due: wit::Due) -> Reply<()> {
        Ok(owe(self, name, data, due).await)
    }

    fn owed(&mut self, name: String) -> wasmtime::Result<Option<Vec<u8>>> {
        let exchange = self.tape.begin("debts.owed", &[("name", &name)]);
        let debt = self.services.debts.named(alloc_id(self), &self.hook.name, name);
        Ok(exchange.or_else(|| debt.map(|debt| debt.data.0.to_vec())))
    }

    async fn cancel(&mut self, name: String) -> Reply<()> {
        Ok(cancel(self, name).await)
    }
}

impl wit::HostDebt for HookCall {
    getters!(Debt, |debt| {
        name -> String = debt.name.clone();
        data -> Vec<u8> = debt.data.0.to_vec();
    });

    fn allocation(&mut self, _: Resource<Debt>) -> wasmtime::Result<Option<Resource<Alloc>>> {
        let alloc = self.subject().alloc().cloned();
        Ok(self.hand_over_all(alloc)?.pop())
    }
}
