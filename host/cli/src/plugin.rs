//! `piton plugin`.

use piton_api::proto::api::{Empty, Plugin, PluginInstance, PluginRef};

use crate::client::Options;
use crate::failure::Outcome;
use crate::page::{Cell, Page, row};
use crate::{alloc, units};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List plugins, or show one with its instances
    #[command(after_help = "Examples:\n  piton plugin status\n  piton plugin status local")]
    Status {
        /// The plugin's id, or a unique prefix
        id: Option<String>,
    },
}

pub async fn run(Command::Status { id }: Command, options: &Options) -> Outcome {
    let mut client = options.connect().await?;
    match id {
        Some(id) => options.show(client.get_plugin(PluginRef { id }).await?.get_ref(), draw),
        None => {
            let list = client.list_plugins(Empty {}).await?.into_inner();
            options.show(&list.plugins, |page, plugins| draw_list(page, plugins))
        }
    }
}

fn counts(plugin: &Plugin) -> (String, String) {
    (
        units::healthy(plugin.controllers_healthy, plugin.controllers_expected),
        units::healthy(plugin.nodes_healthy, plugin.nodes_expected),
    )
}

fn draw_list(page: &mut Page, plugins: &[Plugin]) {
    let rows = plugins.iter().map(|plugin| {
        let (controllers, nodes) = counts(plugin);
        row![&plugin.id, &plugin.provider, &plugin.version, controllers, nodes]
    });
    page.table(["ID", "Provider", "Version", "Controllers", "Nodes"], rows, "No plugins");
}

fn draw(page: &mut Page, plugin: &Plugin) {
    let (controllers, nodes) = counts(plugin);
    page.fields([
        row!["ID", &plugin.id],
        row!["Provider", &plugin.provider],
        row!["Version", &plugin.version],
        row!["Controllers", controllers],
        row!["Nodes", nodes],
    ]);
    page.heading("Serving");
    let controllers = plugin.controllers.values().map(|instance| ("controller", instance));
    let nodes = plugin.nodes.values().map(|instance| ("node", instance));
    let rows = controllers.chain(nodes).map(|(service, instance)| {
        let health = Cell::status(&instance.health_description);
        row![service, units::short(&instance.alloc_id), health, abilities(instance)]
    });
    page.table(["Service", "Allocation", "Health", "Supports"], rows, "No instance");
    page.heading("Allocations");
    alloc::draw_list(page, &plugin.allocations);
}

fn abilities(instance: &PluginInstance) -> String {
    let controller = instance.controller_info.unwrap_or_default();
    let node = instance.node_info.clone().unwrap_or_default();
    let all = [
        ("create", controller.supports_create_delete),
        ("attach", controller.supports_attach_detach),
        ("snapshot", controller.supports_create_delete_snapshot),
        ("clone", controller.supports_clone),
        ("stage", node.requires_node_stage_volume),
        ("expand", controller.supports_expand || node.supports_expand),
    ];
    all.into_iter().filter_map(|(name, has)| has.then_some(name)).collect::<Vec<_>>().join(", ")
}
