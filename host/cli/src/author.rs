//! The `piton hook` commands for authors, which need no agent.

use std::path::{Path, PathBuf};

use piton_author::{self as author, Inspection, Language, Tester, Verdict};
use piton_image::Images;
use piton_parser::cases::Case;
use piton_spec::config::ImageConfig;

use crate::client::Options;
use crate::failure::{Failure, Outcome, exit};
use crate::out::{self, Stream};
use crate::page::{Cell, Page, row};
use crate::{block_on, log, units};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a folder with a small hook, its interface and test cases
    #[command(after_help = "Example:\n  piton hook new region --lang python")]
    New {
        /// The folder to make
        folder: PathBuf,
        /// The hook's language
        #[arg(long, default_value = "rust")]
        lang: Language,
    },
    /// Compile a hook's folder to FOLDER/hook.wasm
    #[command(after_help = "Example:\n  piton hook build region")]
    Build {
        /// The hook's folder
        #[arg(default_value = ".")]
        folder: PathBuf,
    },
    /// Run a hook against its test cases, with no agent
    #[command(
        after_help = "Examples:\n  piton hook test region\n  piton hook test region --bench 1000"
    )]
    Test(TestArgs),
    /// List a component's points, and the grants that it could use
    #[command(after_help = "Example:\n  piton hook inspect builtin:secrets")]
    Inspect {
        /// A component, a hook's folder, builtin:NAME or oci://REGISTRY/NAME:TAG
        source: PathBuf,
        /// Reach this registry over plain HTTP, as is done on loopback anyway
        #[arg(long, value_name = "HOST[:PORT]")]
        insecure_registry: Vec<String>,
    },
    /// Publish a hook in an OCI registry, and print the source that pins it
    #[command(after_help = "Example:\n  piton hook push region registry.example/hooks/region:1")]
    Push {
        /// A component, a hook's folder, or builtin:NAME
        source: PathBuf,
        /// REGISTRY/NAME[:TAG]
        reference: String,
        /// Reach this registry over plain HTTP, as is done on loopback anyway
        #[arg(long, value_name = "HOST[:PORT]")]
        insecure_registry: Vec<String>,
    },
}

#[derive(clap::Args)]
pub struct TestArgs {
    /// A hook's folder, or a file of cases
    #[arg(default_value = ".")]
    path: PathBuf,
    /// Run only the cases whose names contain this
    #[arg(long, value_name = "TEXT")]
    case: Option<String>,
    /// Repeat each case's last call N times, and print the median time
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    bench: Option<u32>,
    /// Show what hooks log and print
    #[arg(long, short)]
    verbose: bool,
}

pub fn run(command: Command, options: &Options) -> Outcome {
    match command {
        Command::New { folder, lang } => {
            author::create(&folder, lang)?;
            let cases = folder.join(author::CASES_FILE);
            options.done(&format!(
                "Made {folder:?}. Next: `piton hook build` and `piton hook test`, in that folder. \
                 The cases are in {cases:?}."
            ))
        }
        Command::Build { folder } => {
            let (path, inspection) = author::build(&folder)?;
            options.show(&inspection, |page, it| {
                page.line(&format!("Built {} ({})", path.display(), units::size(it.size)));
            })
        }
        Command::Test(args) => block_on(test(args, options)),
        Command::Inspect { source, insecure_registry } => match source.to_str() {
            Some(reference) if reference.starts_with("oci://") => block_on(async {
                let peeked = images(insecure_registry).peek_component(reference).await;
                let (component, pinned) = peeked.map_err(Failure::other)?;
                options.show(
                    &Inspection { source: Some(pinned), ..Inspection::of(&component)? },
                    draw_inspection,
                )
            }),
            _ => options.show(&Inspection::of(&author::read_component(&source)?)?, draw_inspection),
        },
        Command::Push { source, reference, insecure_registry } => {
            block_on(push(&source, &reference, insecure_registry, options))
        }
    }
}

async fn test(args: TestArgs, options: &Options) -> Outcome {
    let mut cases = author::read_cases(&args.path)?;
    if let Some(source) = author::newer_source(&args.path) {
        return Err(Failure::other(format_args!(
            "{source:?} is newer than the component, so the cases would not test it; run `piton \
             hook build`, or name the cases' file to test the component as it is"
        )));
    }
    out::warn(&cases.warnings);
    if let Some(text) = &args.case {
        cases.value.retain(|case| case.name.contains(text));
        if cases.value.is_empty() {
            return Err(Failure::other(format_args!("no case has {text:?} in its name")));
        }
    }
    if args.verbose {
        log::start_for_cases();
    }
    let tester = Tester::new()?;
    let verdicts = tokio::select! {
        verdicts = run_cases(&tester, &cases.value, args.bench.unwrap_or(0), options) => verdicts,
        // An interrupt is caught, so that the temporary directory is removed.
        Ok(()) = tokio::signal::ctrl_c() => Err(Failure::Exit(exit::of_task(128 + libc::SIGINT))),
    };
    let verdicts = verdicts?;
    let failed = verdicts.iter().filter(|verdict| !verdict.passed).count();
    options.show(&verdicts, |page, all| {
        page.line(&format!("{} passed, {failed} failed", all.len() - failed));
    })?;
    if failed == 0 { Ok(()) } else { Err(Failure::Exit(exit::FAILED)) }
}

async fn run_cases(
    tester: &Tester,
    cases: &[Case],
    repeats: u32,
    options: &Options,
) -> Outcome<Vec<Verdict>> {
    let mut verdicts = Vec::new();
    for case in cases {
        let verdict = tester.run(case, repeats, |text| Stream::Stderr.note(text)).await;
        let verdict =
            verdict.map_err(|it| Failure::other(format!("case {:?}: {it}", case.name)))?;
        if !options.json {
            options.show(&verdict, draw_verdict)?;
        }
        verdicts.push(verdict);
    }
    Ok(verdicts)
}

fn draw_verdict(page: &mut Page, verdict: &Verdict) {
    let median = verdict.median_nanos.map(|it| format!(" (median {})", units::duration(it)));
    let status = Cell::status(if verdict.passed { "ok" } else { "failed" });
    page.fields([row![status, format!("{}{}", verdict.name, median.unwrap_or_default())]]);
    let Some(failure) = &verdict.failure else { return };
    for it in &failure.differences {
        page.line(&format!("  call {} ({}), {}:", failure.call, failure.point, it.what));
        page.fields([row!["    expected", &it.expected], row!["    actual", &it.actual]]);
    }
    for line in failure.error.iter().flat_map(|error| error.lines()) {
        page.line(&format!("  | {line}"));
    }
}

fn draw_inspection(page: &mut Page, it: &Inspection) {
    let points: Vec<_> = it.points.iter().map(ToString::to_string).collect();
    let blocks: Vec<_> =
        it.blocks.iter().map(|kind| format!("{}.{}", kind.level, kind.name)).collect();
    page.fields([
        row!["Name", it.name.as_deref().unwrap_or_default()],
        row!["Version", it.version.as_deref().unwrap_or_default()],
        row!["Summary", it.summary.as_deref().unwrap_or_default()],
        row!["Blocks", blocks.join(", ")],
        row!["Wants", it.wants.join(", ")],
        row!["Source", it.source.as_deref().unwrap_or_default()],
        row!["Digest", &it.digest],
        row!["Size", units::size(it.size)],
        row!["Points", points.join(", ")],
    ]);
    page.heading("Grants");
    let grants = it.grants.iter().map(|grant| row![&grant.setting, grant.needed]);
    page.table(["Setting", "Needed"], grants, "None needed");
    if let Some(language) = it.interpreter {
        page.line("");
        page.line(&format!(
            "A {language} hook imports everything that it is offered, whether or not it calls it."
        ));
        page.line("These are the most that it can use. Its tests show which it needs.");
    }
}

async fn push(source: &Path, to: &str, insecure: Vec<String>, options: &Options) -> Outcome {
    let component = author::read_component(source)?;
    let Inspection { imports, exports, .. } = Inspection::of(&component)?;
    let pushed = images(insecure)
        .push_component(to, component, imports.into_keys().collect(), exports)
        .await;
    let pinned = pushed.map_err(Failure::other)?;
    options.show(&serde_json::json!({ "Source": pinned }), |page, _| page.line(&pinned))
}

/// It has no directory, since these commands keep nothing on disk.
fn images(insecure_registries: Vec<String>) -> Images {
    Images::new(PathBuf::new(), ImageConfig { insecure_registries, ..ImageConfig::default() })
}
