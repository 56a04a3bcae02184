//! Where a hook's component is kept, and its compilation when it is first needed.

use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use piton_os::sync::blocking;
use piton_state::report::{Bus, Event, EventKind};
use wasmtime::component::Component;

use crate::component::Description;
use crate::definition::Definition;
use crate::engine::Engine;

/// How often a long compile says that it is still going.
const PROGRESS_EVERY: Duration = Duration::from_secs(2);

pub struct Code {
    pub engine: Arc<Engine>,
    /// The agent's own copy of the component.
    pub copy: PathBuf,
    pub cache_dir: PathBuf,
}

impl Code {
    /// Without the component's `bytes`, it reads the copy.
    pub async fn compile(
        &self,
        hook: &Definition,
        description: &Description,
        bytes: Option<Bytes>,
        bus: &Bus,
    ) -> wasmtime::Result<Component> {
        let copy = self.copy.clone();
        let bytes = match bytes {
            Some(bytes) => bytes,
            None => blocking(move || std::fs::read(copy)).await?.into(),
        };
        let (digest, bytes) = match &description.script {
            Some(script) => {
                (&script.interpreter_digest, bytes.slice(..script.start.min(bytes.len())))
            }
            None => (&hook.digest, bytes),
        };
        let mut compiling = pin!(self.engine.compile(&self.cache_dir, digest, &bytes));
        let start = Instant::now();
        loop {
            if let Ok(outcome) = tokio::time::timeout(PROGRESS_EVERY, &mut compiling).await {
                return outcome;
            }
            let size = bytesize::ByteSize(bytes.len() as u64);
            let (name, seconds) = (&hook.name, start.elapsed().as_secs());
            let message = format!("compiling hook {name} ({size}), {seconds}s so far");
            let event =
                Event { hook: Some(name.clone()), ..Event::new(EventKind::Waiting, message) };
            bus.publish(Arc::new(event));
        }
    }
}
