//! Pulls an allocation's images ahead of it, while what it will replace still runs.

use piton_image::Image;
use piton_spec::interpolate::has_reference;
use piton_spec::job::Container;
use piton_spec::wording::redact_quoted;

use crate::node::Node;
use crate::placement::Placement;
use crate::{env, launch, policy};

/// Keeps the images from GC.
#[derive(Default)]
pub struct Prefetched(Vec<Image>);

impl Prefetched {
    /// It leaves out an image whose name or login only a hook will supply.
    pub async fn add(&mut self, node: &Node, placement: &Placement) -> Result<(), String> {
        self.fetch(node, placement)
            .await
            .map_err(|why| redact_quoted(&why, &placement.job.sensitive))
    }

    async fn fetch(&mut self, node: &Node, placement: &Placement) -> Result<(), String> {
        // Fetching an image may read a file of the host's.
        if let Some((_, why)) = policy::preview(node, placement)?.pop() {
            return Err(why);
        }
        let (shared, group) = (placement.env(&node.facts, &node.config.node)?, placement.group());
        let dir = node.data_dir.alloc(&placement.id);
        for task in &group.tasks {
            let vars = env::of_task(shared.clone(), group, task, Some(&dir), &node.facts)?;
            let container = launch::expanded(task, &vars, &node.facts)?.config.container;
            if let Some(container) = container.filter(is_known) {
                let image = node.images.get(&container, &drop).await;
                self.0.push(image.map_err(|error| format!("task {:?}: {error}", &*task.name))?);
            }
        }
        Ok(())
    }
}

fn is_known(container: &Container) -> bool {
    let login = container.auth.iter().flat_map(|it| [&*it.username, it.password.expose()]);
    !login.chain([&*container.image]).any(has_reference)
}
