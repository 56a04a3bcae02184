//! Refuses a job whose allocations would take too much of the agent's memory.

use crate::interpolate::{Room, add_meta, interpolate};
use crate::job::{Group, Job, Task, Vars};

/// For all of a job's allocations together. Each has its own variables, and shares its templates.
const MAX_BYTES: usize = 256 << 20;
/// What a variable takes beyond its text.
const ENTRY_BYTES: usize = 96;

/// How many variables describe a port.
const PER_PORT: usize = 7;
/// Stands for a value that only the agent knows, such as an id or a path.
static GIVEN_VALUE: [u8; 256] = [b'x'; 256];

/// An error has the cause and the fix.
pub fn check(job: &Job) -> Result<(), (String, &'static str)> {
    // Each group is stored with a copy of the job's own blocks.
    let of_blocks: usize = job.header.blocks.iter().map(|it| it.body.to_string().len()).sum();
    let mut total = of_blocks.saturating_mul(job.groups.len());
    for group in &job.groups {
        let name = &*group.name;
        let each = of_group(job, group)
            .map_err(|why| (format!("group {name:?}: {why}"), "let them refer to less"))?;
        total = total.saturating_add(each.saturating_mul(group.count.max(1) as usize));
        if total > MAX_BYTES {
            let most = MAX_BYTES >> 20;
            return Err((
                format!("its allocations' variables and commands add up to more than {most} MiB"),
                "lower the counts, or move large values to a template",
            ));
        }
    }
    Ok(())
}

fn of_group(job: &Job, group: &Group) -> Result<usize, String> {
    let (mut shared, mut room, mut bytes) = (Vars::new(), Room::default(), 0_usize);
    shared.insert("NOMAD_JOB_NAME".into(), job.header.name.clone());
    let of_ports = group.ports.iter().map(|port| PER_PORT * (port.label.len() + ENTRY_BYTES));
    let of_ports: usize = of_ports.sum();
    for meta in [&job.header.meta, &group.meta] {
        add_meta(&mut shared, meta, |text, vars| expand(text, vars, &mut room))?;
    }
    for task in &group.tasks {
        if bytes <= MAX_BYTES {
            bytes += of_ports + of_task(task, shared.clone())?;
        }
    }
    Ok(bytes)
}

fn of_task(task: &Task, mut vars: Vars) -> Result<usize, String> {
    let mut room = Room::default();
    add_meta(&mut vars, &task.meta, |text, vars| expand(text, vars, &mut room))?;
    let own = task.env.iter().map(|(name, it)| Ok((name.clone(), expand(it, &vars, &mut room)?)));
    let own = own.collect::<Result<Vec<_>, String>>()?;
    vars.extend(own);
    let mut room = Room::default();
    task.config.args.iter().try_for_each(|text| expand(text, &vars, &mut room).map(drop))?;
    let variables = vars.iter().map(|(name, value)| name.len() + value.len() + ENTRY_BYTES);
    Ok(variables.chain(task.config.args.iter().map(String::len)).sum())
}

fn expand(text: &str, vars: &Vars, room: &mut Room) -> Result<String, String> {
    let is_given =
        |name: &str| ["NOMAD_", "attr.", "meta.", "node."].iter().any(|it| name.starts_with(it));
    let given = str::from_utf8(&GIVEN_VALUE).ok();
    interpolate(
        text,
        |name| vars.get(name).map(String::as_str).or(given.filter(|_| is_given(name))),
        room,
    )
}
