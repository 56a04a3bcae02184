//! One task's variables, read with its own token. They are kept in memory, and shared with no other.

use std::collections::BTreeMap;
use std::sync::Arc;

use piton_lifecycle::AllocPhase;
use piton_runtime::{Resources, StoredVariable};
use piton_spec::id::{AllocId, TaskName};
use piton_spec::secret::Secrets;
use serde::Deserialize;
use serde_json::json;
use wildmatch::WildMatch;

use super::feed::{Answer, Feeds};
use crate::context::Context;
use crate::roster::Held;
use crate::rpc::RpcError;

pub type Key = (AllocId, Option<TaskName>, Vec<String>);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Reply<T> {
    data: T,
    index: u64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Variable {
    path: String,
    items: Secrets,
    create_index: u64,
    modify_index: u64,
    create_time: u64,
    modify_time: u64,
}

struct Reader {
    cx: Arc<Context>,
    held: Arc<Held>,
    task: Option<TaskName>,
    patterns: Vec<WildMatch>,
    /// What the paths that match start with.
    prefix: String,
    known: BTreeMap<String, StoredVariable>,
}

pub fn follow(
    feeds: &Arc<Feeds<Key, Arc<Resources>>>,
    cx: Arc<Context>,
    held: Arc<Held>,
    task: Option<TaskName>,
    patterns: Vec<String>,
) -> Answer<Arc<Resources>> {
    let (node, alloc) = (cx.node.clone(), held.alloc.clone());
    feeds.get(
        &node,
        (alloc.id().clone(), task.clone(), patterns.clone()),
        "variables",
        |feed| async move {
            let map = Resources::new(cx.node.store.clone(), None, None);
            let (prefix, patterns) =
                (common_start(&patterns), patterns.iter().map(|it| WildMatch::new(it)).collect());
            let mut reader = Reader { cx, held, task, patterns, prefix, known: BTreeMap::new() };
            let following = async {
                let (mut index, mut failures) = (0, 0);
                loop {
                    match reader.refresh(index, &map).await {
                        Ok(latest) => {
                            (index, failures) = (latest.max(1), 0);
                            feed.show(Ok(map.clone()));
                        }
                        Err(error) => {
                            index = 0;
                            feed.show(Err(format!("cannot read the cluster's variables: {error}")));
                            reader.cx.pause(&mut failures).await;
                        }
                    }
                }
            };
            tokio::select! { () = alloc.reached(AllocPhase::Released) => {} () = following => {} }
        },
    )
}

fn common_start(patterns: &[String]) -> String {
    let mut start =
        patterns.first().and_then(|it| it.split(['*', '?']).next()).unwrap_or_default().to_owned();
    while !patterns.iter().all(|it| it.starts_with(&start)) {
        start.pop();
    }
    start
}

impl Reader {
    /// Waits for a change after an index, puts it in the map, and returns the latest index.
    async fn refresh(&mut self, after: u64, map: &Resources) -> Result<u64, RpcError> {
        let (servers, namespace) =
            (&self.cx.servers, self.held.alloc.placement().job.header.namespace.clone());
        let token = {
            let tokens = self.held.tokens.lock();
            self.task.as_ref().map_or(tokens.values().next(), |task| tokens.get(&**task)).cloned()
        };
        let token = token.ok_or_else(|| {
            RpcError::NoAnswer("the servers have yet to send the task's token".into())
        })?;
        let call = |method, arguments| {
            servers.call(method, arguments).token(token.expose()).namespace(&namespace)
        };
        let mut listed: Reply<Vec<Variable>> =
            call("Variables.List", json!({ "Prefix": self.prefix })).after(after).send().await?;
        listed.data.retain(|it| self.patterns.iter().any(|pattern| pattern.matches(&it.path)));
        self.known.retain(|path, known| {
            listed.data.iter().any(|it| it.path == *path && it.modify_index == known.modify_index)
        });
        for Variable { path, .. } in listed.data {
            if self.known.contains_key(&path) {
                continue;
            }
            // A policy may let a task list what it may not read.
            let read = match call("Variables.Read", json!({ "Path": path }))
                .send::<Reply<Option<Variable>>>()
                .await
            {
                Err(error) if error.says("Permission denied") => None,
                read => read?.data,
            };
            let Some(Variable {
                items, create_index, modify_index, create_time, modify_time, ..
            }) = read
            else {
                continue;
            };
            let (created_ms, modified_ms) = (create_time / 1_000_000, modify_time / 1_000_000);
            self.known.insert(
                path,
                StoredVariable { items, created_ms, modified_ms, create_index, modify_index },
            );
        }
        let entries = self.known.iter().map(|(path, it)| {
            (format!("{namespace}/{path}"), serde_json::to_vec(it).unwrap_or_default())
        });
        map.mirror(|_, _| true, entries.collect()).await;
        Ok(listed.index)
    }
}
