//! `piton service`.

use std::collections::{BTreeMap, BTreeSet};

use piton_api::proto::api::ServiceRegistration;
use serde::Serialize;

use crate::client::Options;
use crate::failure::Outcome;
use crate::page::{Cell, Page, row};
use crate::units;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List services, with how many of their instances pass their checks
    #[command(after_help = "Example:\n  piton service list")]
    List,
    /// Show a service's instances and their checks
    #[command(after_help = "Example:\n  piton service info web")]
    Info {
        /// The service's name
        name: String,
    },
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct OfNamespace<'a> {
    namespace: &'a str,
    services: Vec<Summary<'a>>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "PascalCase")]
struct Summary<'a> {
    service_name: &'a str,
    tags: BTreeSet<&'a str>,
    instances: u32,
    passing: u32,
}

pub async fn run(command: Command, options: &Options) -> Outcome {
    let mut all =
        options.connect().await?.list_services(options.list()).await?.into_inner().services;
    match command {
        Command::List => options.show(&summarise(&all), |page, it| draw_list(page, it)),
        Command::Info { name } => {
            all.retain(|it| it.service_name == name);
            if all.is_empty() {
                let why =
                    format!("there is no service {name:?}; `piton service list` shows their names");
                return Err(tonic::Status::not_found(why).into());
            }
            options.show(&all, |page, all| draw(page, all))
        }
    }
}

fn summarise(all: &[ServiceRegistration]) -> Vec<OfNamespace<'_>> {
    let mut namespaces = BTreeMap::<&str, BTreeMap<&str, Summary>>::new();
    for it in all {
        let summary =
            namespaces.entry(&it.namespace).or_default().entry(&it.service_name).or_default();
        summary.service_name = &it.service_name;
        summary.tags.extend(it.tags.iter().map(String::as_str));
        summary.instances += 1;
        summary.passing += u32::from(it.status == "passing");
    }
    namespaces
        .into_iter()
        .map(|(namespace, it)| OfNamespace { namespace, services: it.into_values().collect() })
        .collect()
}

fn draw_list(page: &mut Page, namespaces: &[OfNamespace]) {
    let rows = namespaces.iter().flat_map(|of| {
        of.services.iter().map(|it| {
            let tags = Vec::from_iter(it.tags.iter().copied()).join(", ");
            row![it.service_name, of.namespace, units::healthy(it.passing, it.instances), tags]
        })
    });
    page.table(["Name", "Namespace", "Passing", "Tags"], rows, "No services");
}

fn draw(page: &mut Page, all: &[ServiceRegistration]) {
    let rows = all.iter().map(|it| {
        let host =
            if it.address.contains(':') { format!("[{}]", it.address) } else { it.address.clone() };
        let address = if it.port == 0 { host } else { format!("{host}:{}", it.port) };
        row![
            &it.job_id,
            units::short(&it.alloc_id),
            address,
            Cell::status(&it.status),
            &it.provider,
            it.tags.join(", ")
        ]
    });
    page.table(["Job", "Allocation", "Address", "Status", "Provider", "Tags"], rows, "None");
    page.heading("Checks");
    let rows = all.iter().flat_map(|it| {
        it.checks.iter().map(|check| {
            row![
                units::short(&it.alloc_id),
                &check.name,
                Cell::status(&check.status),
                &check.output
            ]
        })
    });
    page.table(["Allocation", "Name", "Status", "Output"], rows, "None");
}
