//! `piton var`. No message repeats a value.

use std::path::Path;

use piton_api::proto::api::{PurgeVariableRequest, PutVariableRequest, Variable};
use piton_parser::{SourceFile, parse_variable};
use piton_spec::id::Namespace;

use crate::client::Options;
use crate::failure::{Failure, Outcome};
use crate::out::Stream;
use crate::page::{Page, row};
use crate::{files, units};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Store a variable
    #[command(after_help = "Examples:
  piton var put nomad/jobs/web user=app password=@password.txt
  piton var put --force @web.nv.hcl")]
    Put {
        /// The path, or @FILE for a file that has it; then KEY=VALUE, KEY=@FILE, KEY=- for stdin, or @FILE
        #[arg(required = true, value_name = "PATH | ITEM")]
        words: Vec<String>,
        /// Replace the variable, with all its items, if there is one
        #[arg(long)]
        force: bool,
        /// Replace it only if this is its index
        #[arg(long, value_name = "INDEX", conflicts_with = "force")]
        check_index: Option<u64>,
    },
    /// Show a variable with its values
    #[command(
        after_help = "Examples:\n  piton var get nomad/jobs/web\n  piton var get --item password nomad/jobs/web"
    )]
    Get {
        /// The variable's whole path
        path: String,
        /// Print only this item's value
        #[arg(long, value_name = "KEY")]
        item: Option<String>,
    },
    /// List variables, without their values
    #[command(after_help = "Example:\n  piton var list nomad/jobs")]
    List {
        /// Only the paths that start with this
        prefix: Option<String>,
    },
    /// Remove a variable
    #[command(after_help = "Example:\n  piton var purge nomad/jobs/web")]
    Purge {
        /// The variable's whole path
        path: String,
        /// Remove it only if this is its index
        #[arg(long, value_name = "INDEX")]
        check_index: Option<u64>,
    },
}

pub async fn run(command: Command, options: &Options) -> Outcome {
    let mut client = options.connect().await?;
    match command {
        Command::Put { words, force, check_index } => {
            let is_guarded = !force && check_index.is_none();
            let request = request(&words, &options.namespace)?;
            let (path, check_index) =
                (request.path.clone(), check_index.or(is_guarded.then_some(0)));
            match client.put_variable(PutVariableRequest { check_index, ..request }).await {
                Err(status) if is_guarded && status.message().contains("index is") => {
                    Err(Failure::Other(format!(
                        "the variable {path:?} exists; to replace it with all its items, add --force"
                    )))
                }
                reply => options.show(reply?.get_ref(), |page, it| {
                    page.line(&format!(
                        "Variable {:?} stored (index {})",
                        it.path, it.modify_index
                    ));
                }),
            }
        }
        Command::Get { path, item } => {
            let variable = client.get_variable(options.named(path)).await?.into_inner();
            let Some(key) = item else { return options.show(&variable, draw) };
            match variable.items.get(&key) {
                Some(value) if options.json || Stream::Stdout.is_terminal() => options
                    .show(value, |page, value| value.lines().for_each(|line| page.line(line))),
                Some(value) => Stream::Stdout.write(value.as_bytes()),
                None => {
                    Err(tonic::Status::not_found(format!("the variable has no item {key:?}"))
                        .into())
                }
            }
        }
        Command::List { prefix } => {
            let mut all = client.list_variables(options.list()).await?.into_inner().variables;
            all.retain(|it| it.path.starts_with(prefix.as_deref().unwrap_or_default()));
            options.show(&all, |page, all| {
                let rows = all.iter().map(|it| {
                    row![&it.path, &it.namespace, it.modify_index, units::relative(it.modify_time)]
                });
                page.table(["Path", "Namespace", "Index", "Modified"], rows, "No variables");
            })
        }
        Command::Purge { path, check_index } => {
            let message = format!("Variable {path:?} purged");
            client
                .purge_variable(PurgeVariableRequest {
                    namespace: options.namespace.clone(),
                    path,
                    check_index,
                })
                .await?;
            options.done(&message)
        }
    }
}

/// The request for a variable's file.
pub fn of_file(file: &SourceFile, namespace: &str) -> Outcome<PutVariableRequest> {
    let variable = parse_variable(file, &Namespace::new(namespace)?)?;
    Ok(PutVariableRequest {
        namespace: variable.namespace.to_string(),
        path: variable.path,
        items: variable
            .items
            .iter()
            .map(|(key, value)| (key.clone(), value.expose().into()))
            .collect(),
        check_index: None,
    })
}

/// A later word wins over an earlier one, and a path that is typed over a file's.
fn request(words: &[String], namespace: &str) -> Outcome<PutVariableRequest> {
    let file_of = |word: &str| {
        word.strip_prefix('@')
            .or((word == "-").then_some("-"))
            .map(|it| files::read(Path::new(it)))
            .transpose()
    };
    let mut request = PutVariableRequest { namespace: namespace.into(), ..Default::default() };
    for (at, word) in words.iter().enumerate() {
        if let Some(file) = file_of(word)? {
            let mut written = of_file(&file, &request.namespace)?;
            request.items.append(&mut written.items);
            request.namespace = written.namespace;
            if request.path.is_empty() {
                request.path = written.path;
            }
        } else if let Some((key, value)) = word.split_once('=') {
            let plain = || {
                value
                    .strip_prefix('\\')
                    .filter(|rest| rest.starts_with('@'))
                    .unwrap_or(value)
                    .to_owned()
            };
            let file = file_of(value).map_err(|_| {
                Failure::Other(format!("the value of {key:?} names no text file that can be read; write `\\@` for a plain `@`"))
            })?;
            request.items.insert(key.into(), file.map_or_else(plain, |file| file.text));
        } else if at == 0 {
            request.path.clone_from(word);
        } else {
            return Err(Failure::Usage("write each item as KEY=VALUE".into()));
        }
    }
    if request.path.is_empty() {
        return Err(Failure::Usage(
            "the variable has no path; give one first, as in nomad/jobs/JOB".into(),
        ));
    }
    Ok(request)
}

fn draw(page: &mut Page, variable: &Variable) {
    page.fields([
        row!["Path", &variable.path],
        row!["Namespace", &variable.namespace],
        row!["Index", variable.modify_index],
        row!["Created", units::time(variable.create_time)],
        row!["Modified", units::time(variable.modify_time)],
    ]);
    page.heading("Items");
    page.table(
        ["Key", "Value"],
        variable.items.iter().map(|(key, value)| row![key, value]),
        "None",
    );
}
