//! What hooks and image pulls report, as the task events that `nomad alloc status` lists.

use std::sync::Arc;

use futures::{Stream, StreamExt, stream};
use tokio_stream::wrappers::BroadcastStream;

use super::allocations::Allocations;
use super::plugin::Plugin;
use super::proto::driver::TaskEvent;
use crate::report::{Event, EventKind};

pub fn follow(plugin: Arc<Plugin>) -> impl Stream<Item = TaskEvent> {
    stream::once(async move { plugin.opened().await }).flat_map(|allocations| {
        BroadcastStream::new(allocations.node.bus.events()).filter_map(move |event| {
            std::future::ready(event.ok().and_then(|event| convert(&allocations, &event)))
        })
    })
}

fn convert(allocations: &Allocations, event: &Event) -> Option<TaskEvent> {
    let alloc = allocations.get(event.alloc.as_ref()?)?;
    // Nomad has no events for an allocation as a whole, so those go to its latest task.
    let latest = || Some(alloc.scope.group().tasks.last()?.name.clone());
    let (kind, text) = (event.kind, &event.message);
    let message = match (kind, &event.hook) {
        (EventKind::HookFailed | EventKind::HookRefused, _) => text.clone(),
        (EventKind::HookMessage, Some(hook)) => format!("hook \"{hook}\": {text}"),
        (_, Some(hook)) => format!("hook \"{hook}\": {kind}: {text}"),
        (_, None) => format!("{kind}: {text}"),
    };
    Some(TaskEvent {
        alloc_id: alloc.scope.id.to_string(),
        task_name: event.task.clone().or_else(latest)?.to_string(),
        at: Some(event.at.into()),
        message,
    })
}
