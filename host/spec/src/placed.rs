//! A job's blocks that hooks act on, each with where it stands.

use crate::blocks::{Level, NETWORK, OwnedBlock, TEMPLATE};
use crate::job::{Group, Job, Task, Template};
use crate::network::NetworkMode;

/// A block that a hook must act on, with where it stands.
#[derive(Clone, Copy)]
pub struct PlacedBlock<'a> {
    pub block: Block<'a>,
    pub level: Level,
    pub group: Option<&'a Group>,
    pub task: Option<&'a Task>,
}

#[derive(Clone, Copy)]
pub enum Block<'a> {
    Owned(&'a OwnedBlock),
    Template(&'a Template),
    /// A group's network, or all that is said of one task's, if that is not simply the host's.
    Network,
}

impl<'a> PlacedBlock<'a> {
    pub fn name(&self) -> &'a str {
        match self.block {
            Block::Owned(block) => &block.name,
            Block::Template(_) => TEMPLATE,
            Block::Network => NETWORK,
        }
    }

    /// Whether the two have one name and one parent.
    pub fn is_beside(&self, other: &Self) -> bool {
        let place = |it: &Self| {
            (it.name(), it.level, it.group.map(|it| &it.name), it.task.map(|it| &it.name))
        };
        place(self) == place(other)
    }

    /// Whether it stands in this task, or around it.
    pub fn contains(&self, group: &Group, task: &Task) -> bool {
        self.group.is_none_or(|own| own.name == group.name)
            && self.task.is_none_or(|own| own.name == task.name)
    }
}

impl Job {
    /// Each comes before those of the levels inside its own.
    pub fn blocks(&self) -> Vec<PlacedBlock<'_>> {
        let mut all = Vec::new();
        let owned = |blocks| <[_]>::iter(blocks).map(Block::Owned);
        let placed = |level, group, task| move |block| PlacedBlock { block, level, group, task };
        all.extend(owned(&self.header.blocks).map(placed(Level::Job, None, None)));
        for group in &self.groups {
            let network = (group.network.mode != NetworkMode::Host).then_some(Block::Network);
            let blocks = owned(&group.blocks).chain(network);
            all.extend(blocks.map(placed(Level::Group, Some(group), None)));
            for task in &group.tasks {
                let network = group.needs_network(task).then_some(Block::Network);
                let templates = task.templates.iter().map(Block::Template);
                let blocks = owned(&task.blocks).chain(network).chain(templates);
                all.extend(blocks.map(placed(Level::Task, Some(group), Some(task))));
                let blocks = owned(&task.resources.blocks);
                all.extend(blocks.map(placed(Level::Resources, Some(group), Some(task))));
            }
        }
        all
    }
}
