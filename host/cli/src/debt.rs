//! `piton debt`.

use piton_api::proto::api::{Debt, DebtRef, Empty};

use crate::client::Options;
use crate::failure::Outcome;
use crate::page::{Page, row};
use crate::units;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the cleanups that hooks owe, with their last errors
    #[command(after_help = "Example:\n  piton debt list")]
    List,
    /// Give a debt up; whatever it was to clean up stays
    #[command(after_help = "Example:\n  piton debt write-off 9c1f0e7a52b6d4e3")]
    WriteOff {
        /// The debt's whole id
        id: String,
    },
}

pub async fn run(command: Command, options: &Options) -> Outcome {
    let mut client = options.connect().await?;
    match command {
        Command::List => {
            let list = client.list_debts(Empty {}).await?.into_inner();
            options.show(&list.debts, |page, debts| draw_list(page, debts))
        }
        Command::WriteOff { id } => {
            options.show(client.write_off_debt(DebtRef { id }).await?.get_ref(), |page, debt| {
                page.line(&format!("Hook {:?} will not clean up {:?}", debt.hook, debt.name));
            })
        }
    }
}

pub fn draw_list(page: &mut Page, debts: &[Debt]) {
    let rows = debts.iter().map(|debt| {
        let (alloc, since) = (units::short(&debt.alloc_id), units::relative(debt.create_time));
        row![
            &debt.id,
            alloc,
            &debt.hook,
            &debt.name,
            &debt.due,
            since,
            debt.attempts,
            &debt.last_error
        ]
    });
    let header = ["ID", "Allocation", "Hook", "Name", "Due", "Recorded", "Attempts", "Last error"];
    page.table(header, rows, "No debts");
}
