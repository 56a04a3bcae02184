//! What only Piton knows of a task, as the task events that `nomad alloc status` lists.

use std::sync::Arc;

use futures::{Stream, StreamExt, stream};
use piton_state::report::{Event, EventKind};

use crate::allocations::Allocations;
use crate::plugin::Plugin;
use crate::proto::driver::TaskEvent;

pub fn follow(plugin: Arc<Plugin>) -> impl Stream<Item = TaskEvent> {
    stream::once(async move { plugin.opened().await }).flat_map(|allocations| {
        let events = stream::unfold(allocations.node.bus.live(), async |mut events| {
            Some((events.next().await?, events))
        });
        events.filter_map(move |it| {
            std::future::ready(it.into_event().and_then(|event| convert(&allocations, &event)))
        })
    })
}

fn convert(allocations: &Allocations, event: &Event) -> Option<TaskEvent> {
    use EventKind::{Downloading, OutOfProcesses, OutputDropped, StaleImage, Waiting};
    // Nomad reports starts, kills and exits itself.
    let is_news =
        matches!(event.kind, Downloading | OutOfProcesses | OutputDropped | StaleImage | Waiting);
    let alloc =
        allocations.get(event.alloc.as_ref().filter(|_| is_news || event.hook.is_some())?)?;
    // Nomad has no events for an allocation as a whole, so those go to its latest task.
    let latest = || Some(alloc.managed.allocation.placement().group().tasks.last()?.name.clone());
    let (kind, text) = (event.kind, &event.message);
    let message = match (kind, &event.hook) {
        (EventKind::HookFailed | EventKind::HookRefused, _) => text.clone(),
        (EventKind::HookMessage, Some(hook)) => format!("hook \"{hook}\": {text}"),
        (_, Some(hook)) => format!("hook \"{hook}\": {kind}: {text}"),
        (_, None) => format!("{kind}: {text}"),
    };
    Some(TaskEvent {
        alloc_id: alloc.id().to_string(),
        task_name: event.task.clone().or_else(latest)?.to_string(),
        at: Some(event.at.into()),
        message,
    })
}
