//! `documents`: the job, the allocation, the launch and the node as JSON, and the hook's own blocks.

use piton_spec::placed::{Block, PlacedBlock};
use wasmtime::component::Linker;

use super::{Capability, bindings};
use crate::call::{HookCall, Reply};
use crate::subject::Subject;
use crate::{document, select};

bindings! {
    documents = "import piton:hook/documents@1.0.0;",
    imports: { "piton:hook/documents.usage": async | trappable, default: trappable },
    with: { "piton:hook/types": crate::types::wit },
}

pub struct Documents;

impl Capability for Documents {
    fn link(&self, linker: &mut Linker<HookCall>) -> wasmtime::Result<()> {
        link(linker)
    }
}

pub fn block(placed: PlacedBlock) -> wit::Block {
    wit::Block {
        name: placed.name().into(),
        labels: match placed.block {
            Block::Owned(block) => block.labels.clone(),
            _ => Vec::new(),
        },
        group: placed.group.map(|group| group.name.to_string()),
        task: placed.task.map(|task| task.name.to_string()),
        body: document::body(placed).to_string(),
    }
}

impl wit::Host for HookCall {
    fn job(&mut self) -> Reply<String> {
        let job = self.subject().job().map_or_else(|| self.refuse("this point has no job"), Ok);
        Ok(job.map(|job| {
            let write = || document::job(&job).to_string();
            self.subject().alloc().map_or_else(write, |alloc| alloc.job_document.of(&job, write))
        }))
    }

    fn allocation(&mut self) -> Reply<String> {
        let alloc = self.alloc();
        let own = match self.subject() {
            Subject::Task(task, history) => Some((&**task, history)),
            _ => None,
        };
        Ok(alloc.map(|alloc| {
            self.tape.fact(
                "documents.allocation",
                &[],
                document::allocation(&alloc, own).to_string(),
            )
        }))
    }

    async fn usage(&mut self) -> Reply<String> {
        Ok(match self.alloc() {
            Ok(alloc) => {
                let usage = document::usage(&alloc).await.to_string();
                Ok(self.tape.fact("documents.usage", &[], usage))
            }
            Err(error) => Err(error),
        })
    }

    fn node(&mut self) -> wasmtime::Result<String> {
        Ok(self.tape.fact("documents.node", &[], document::node(&self.services.facts).to_string()))
    }

    fn launch(&mut self) -> Reply<String> {
        Ok(self.starting_task().map(|task| {
            let launch = document::launch(&task, &super::patches::launch_so_far(self, &task));
            self.tape.fact("documents.launch", &[], launch.to_string())
        }))
    }

    fn blocks(&mut self) -> wasmtime::Result<Vec<wit::Block>> {
        let Some(job) = self.subject().job() else { return Ok(Vec::new()) };
        let only = self.subject().task().map(|task| &*task.spec);
        let mut blocks = select::own_blocks(&self.description.manifest, &job, only);
        // Another installation of the same component may serve the rest.
        let selected: Vec<_> = select::tasks(&self.hook.select, &job).collect();
        blocks.retain(|placed| selected.iter().any(|(group, task)| placed.contains(group, task)));
        Ok(blocks.into_iter().map(block).collect())
    }

    fn selected_tasks(&mut self) -> wasmtime::Result<Vec<wit::TaskName>> {
        let Some(job) = self.subject().job() else { return Ok(Vec::new()) };
        let tasks = select::tasks(&self.hook.select, &job).map(|(group, task)| wit::TaskName {
            group: group.name.to_string(),
            task: task.name.to_string(),
        });
        Ok(tasks.collect())
    }
}
