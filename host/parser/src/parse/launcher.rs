//! The `periodic` and `parameterized` blocks.

use piton_spec::job::JobKind;
use piton_spec::launcher::{self, Parameterized, PayloadRule, Periodic};

use super::block::Block;
use crate::error::{Problem, Result, quoted, refuse};

const MAX_CRONS: usize = 64;

fn needs_batch(block: &Block, kind: JobKind) {
    if !kind.runs_to_completion() {
        let cause = format!("a {kind} job cannot be {}", block.what);
        block.object(Problem::new(block.at, cause, "set `type = \"batch\"`"));
    }
}

pub fn periodic(block: &mut Block, kind: JobKind) -> Result<Periodic> {
    let mut crons: Vec<String> = block.or_default("crons")?;
    crons.extend(block.get::<String>("cron")?.filter(|text| !text.is_empty()));
    let time_zone = block.get::<String>("time_zone")?.filter(|name| !name.is_empty());
    let periodic = Periodic {
        crons,
        time_zone: time_zone.unwrap_or_else(|| "UTC".into()),
        prohibit_overlap: block.or_default("prohibit_overlap")?,
        enabled: block.get("enabled")?.unwrap_or(true),
    };
    block.finish()?;
    needs_batch(block, kind);
    if periodic.crons.is_empty() {
        return Err(block.missing("crons", "add a schedule, as in `crons = [\"0 3 * * *\"]`"));
    }
    let at = block.place(if block.had("crons") { "crons" } else { "cron" });
    if periodic.crons.len() > MAX_CRONS {
        refuse!(at, "more than {MAX_CRONS} crons are not supported", "join some with commas");
    }
    for text in &periodic.crons {
        if let Err(why) = launcher::cron(text) {
            let what = format!("the cron {} ({})", quoted(text), why.escape_debug());
            block.object(Problem::unsupported(at, what, "write MINUTE HOUR DAY MONTH WEEKDAY"));
        }
    }
    if launcher::zone(&periodic.time_zone).is_err() {
        let cause = format!("this machine has no time zone {}", quoted(&periodic.time_zone));
        let fix = "use a name such as \"Europe/Berlin\", and install the package tzdata";
        block.object(Problem::new(block.place("time_zone"), cause, fix));
    }
    Ok(periodic)
}

pub fn parameterized(block: &mut Block, kind: JobKind) -> Result<Parameterized> {
    let rules = Parameterized {
        payload: block.get("payload")?.unwrap_or(PayloadRule::Optional),
        meta_required: block.or_default("meta_required")?,
        meta_optional: block.or_default("meta_optional")?,
    };
    block.finish()?;
    needs_batch(block, kind);
    if let Some(key) = rules.meta_required.iter().find(|key| rules.meta_optional.contains(key)) {
        let key = quoted(key);
        refuse!(block.place("meta_optional"), "{key} is both required and optional", "choose one");
    }
    Ok(rules)
}
