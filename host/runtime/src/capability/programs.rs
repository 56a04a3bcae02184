//! `programs`: the helper programs on the host that the config names.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::Stdio;

use futures::TryFutureExt;
use piton_os::DEFAULT_PATH;
use piton_os::sync::blocking;
use piton_spec::hook::GrantForm;
use rustix::process::{Pid, Signal, kill_process_group, set_parent_process_death_signal};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use wasmtime::component::Linker;

use super::mounts::volume_source;
use super::{Capability, bindings};
use crate::call::{HookCall, Reply};
use crate::grant::Grant;
use crate::subject::Subject;
use crate::tape::wire::record;
use crate::types::{Error, Pairs};

const GRANT: Grant = Grant {
    name: "programs",
    form: GrantForm::Commands,
    allows: "run that program",
    needed: "for each program that it runs",
    imports: &[("piton:hook/programs", &[])],
};

/// What is kept of each of a program's streams.
const MAX_OUTPUT_BYTES: u64 = 64 << 10;

bindings! {
    programs = "import piton:hook/programs@1.0.0;",
    imports: { default: async | trappable },
    with: { "piton:hook/types": crate::types::wit },
}

record!(wit::Output { code, stdout, stderr });

pub struct Programs;

impl Capability for Programs {
    fn grants(&self) -> &'static [Grant] {
        &[GRANT]
    }

    fn link(&self, linker: &mut Linker<HookCall>) -> wasmtime::Result<()> {
        link(linker)
    }
}

enum Piece<'a> {
    Text(&'a str),
    Placeholder(&'a str),
}

/// Braces around anything but a name, as in a script or in JSON, are text.
fn pieces(word: &str) -> Vec<Piece<'_>> {
    let is_name = |name: &str| {
        let is_plain =
            name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_');
        name.starts_with("volume:")
            || (is_plain && name.starts_with(|c: char| c.is_ascii_lowercase()))
    };
    let mut parts = word.split('{');
    let mut pieces = Vec::from_iter(parts.next().map(Piece::Text));
    for part in parts {
        pieces.extend(match part.split_once('}').filter(|(name, _)| is_name(name)) {
            Some((name, rest)) => [Piece::Placeholder(name), Piece::Text(rest)],
            None => [Piece::Text("{"), Piece::Text(part)],
        });
    }
    pieces
}

/// A value stays within its argument, and can make that neither an option nor another directory.
fn value_of(name: &str, values: &BTreeMap<String, String>) -> Result<String, String> {
    let value = values
        .get(name)
        .ok_or_else(|| format!("the program's command line needs a value for {{{name}}}"))?;
    if value.starts_with('-') || value.contains(['/', '\0']) || value == ".." {
        return Err(format!(
            "the value for {{{name}}} may not start with `-`, hold a `/` or be `..`"
        ));
    }
    Ok(value.clone())
}

/// The path that the host gives a placeholder, if it is one of the host's.
async fn path_of(call: &mut HookCall, name: &str) -> Result<Option<PathBuf>, String> {
    let staged = match call.subject() {
        Subject::Staged(volume, _) => Ok(volume.clone()),
        _ => Err(format!("there is a {{{name}}} only at post-stage and pre-unstage")),
    };
    Ok(Some(match (name, name.strip_prefix("volume:")) {
        ("staging_path", _) => staged?.path.clone(),
        // A test case's volume has no device.
        ("device", _) if call.tape.is_stubbed("programs.run") => staged?.path.clone(),
        ("device", _) => {
            let volume = staged?;
            blocking(move || volume.device()).await.ok_or("the volume has no device of its own")?
        }
        (_, Some(label)) => {
            let alloc = call.subject().alloc().ok_or("this point has no allocation")?;
            volume_source(&call.services.catalog, alloc, label)?.path
        }
        _ => return Ok(None),
    }))
}

async fn command_line(
    call: &mut HookCall,
    name: &str,
    values: &Pairs,
) -> Result<Vec<String>, String> {
    let (hook, values) = (call.hook.clone(), BTreeMap::from_iter(values.clone()));
    let words = hook.grants.command(GRANT.name, name);
    GRANT.refuse_unless(
        words.is_some(),
        format_args!("{{ {name:?} = [\"/PATH\", \"ARGUMENT\"] }}"),
    )?;
    let mut argv = Vec::new();
    for word in words.unwrap_or_default() {
        let mut filled = String::new();
        for piece in pieces(word) {
            match piece {
                Piece::Text(text) => filled += text,
                Piece::Placeholder(name) => match path_of(call, name).await? {
                    Some(path) => filled += &path.to_string_lossy(),
                    None => filled += &value_of(name, &values)?,
                },
            }
        }
        argv.push(filled);
    }
    Ok(argv)
}

/// Ends a program and its children. The group's id stays taken while any of them lives.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        _ = self.0.map(|group| kill_process_group(group, Signal::KILL));
    }
}

async fn execute(argv: &[String], input: Vec<u8>) -> io::Result<wit::Output> {
    let (program, args) = argv.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut command = tokio::process::Command::new(program);
    command.args(args).env_clear().env("PATH", DEFAULT_PATH).current_dir("/").process_group(0);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    // The next agent repeats the call, and must not find the program still at work.
    // SAFETY: this makes one system call, and touches no memory.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
    outcome(command.spawn()?, input).await
}

/// `child` leads a process group, which ends with it or with this future.
pub async fn outcome(mut child: tokio::process::Child, input: Vec<u8>) -> io::Result<wit::Output> {
    let group = Group(child.id().and_then(|pid| Pid::from_raw(pid.cast_signed())));
    let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let feed = async {
        // A program need not read its input.
        if let Some(mut stdin) = stdin {
            _ = stdin.write_all(&input).await;
        }
    };
    let wait = async {
        let status = child.wait().await;
        // A child that it left behind would keep its output open.
        drop(group);
        status
    };
    let ((), status, stdout, stderr) =
        tokio::join!(feed, wait, first_bytes(stdout), first_bytes(stderr));
    let status = status?;
    let code = status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or_default());
    Ok(wit::Output { code, stdout: stdout?, stderr: stderr? })
}

async fn first_bytes(stream: Option<impl AsyncRead + Unpin>) -> io::Result<Vec<u8>> {
    let (mut stream, mut kept) = (stream.ok_or(io::ErrorKind::BrokenPipe)?, Vec::new());
    (&mut stream).take(MAX_OUTPUT_BYTES).read_to_end(&mut kept).await?;
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
    Ok(kept)
}

impl wit::Host for HookCall {
    async fn run(&mut self, name: String, values: Pairs, stdin: Vec<u8>) -> Reply<wit::Output> {
        let argv = match command_line(self, &name, &values).await {
            Ok(argv) => argv,
            Err(why) => return Ok(self.refuse(why)),
        };
        let exchange = self
            .tape
            .begin("programs.run", &[("name", &name), ("values", &values), ("stdin", &stdin)]);
        Ok(exchange.or(execute(&argv, stdin).map_err(|error| cannot_run(&name, &error))).await)
    }
}

fn cannot_run(name: &str, error: &io::Error) -> Error {
    let why =
        format!("cannot run the program {name:?}: {error}; check its path in the hook's grant");
    match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied => Error::Failed(why),
        _ => Error::Recoverable(why),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_braces_around_a_name_are_a_placeholder() {
        let shown = |piece| match piece {
            Piece::Text(text) => text.to_owned(),
            Piece::Placeholder(name) => format!("<{name}>"),
        };
        let filled: String =
            pieces("a={a}{volume:My-1}/${HOME} {\"b\": {}} {c").into_iter().map(shown).collect();
        assert_eq!(filled, "a=<a><volume:My-1>/${HOME} {\"b\": {}} {c");
    }
}
