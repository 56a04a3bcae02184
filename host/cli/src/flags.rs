//! Flags as Nomad spells them.

use std::collections::BTreeMap;
use std::ffi::OsString;

use clap::{Arg, Command};

use crate::failure::{Failure, Outcome};

/// Gives a second dash to long flags such as `-json` and `-var=a=1`, and drops the `=true` or
/// `=false` of switches. Values, and the command that `alloc exec` runs, stay as they are.
pub fn with_double_dashes(
    root: &Command,
    args: impl IntoIterator<Item = OsString>,
) -> Vec<OsString> {
    let mut args = args.into_iter();
    let mut rewritten = Vec::from_iter(args.next());
    let mut command = root;
    let mut positionals = 0;
    while let Some(arg) = args.next() {
        let text = arg.to_string_lossy().into_owned();
        let Some(flag) = text.strip_prefix('-').filter(|flag| !flag.is_empty()) else {
            rewritten.push(arg);
            match command.find_subcommand(&text) {
                Some(subcommand) => command = subcommand,
                None => match command.get_positionals().nth(positionals) {
                    Some(positional) if positional.is_trailing_var_arg_set() => break,
                    _ => positionals += 1,
                },
            }
            continue;
        };
        if flag == "-" {
            rewritten.push(arg);
            break;
        }
        let (name, value) = flag.split_once('=').map_or((flag, None), |(n, v)| (n, Some(v)));
        let long = name.strip_prefix('-').unwrap_or(name);
        let known = || command.get_arguments().chain(root.get_arguments());
        let by_long = known().find(|known| known.get_long() == Some(long));
        let by_short =
            known().find(|known| known.get_short().is_some_and(|c| name.chars().eq([c])));

        let is_short = |c| known().any(|known| known.get_short() == Some(c));
        let is_word = name == "help"
            || (name.len() > 1 && name.starts_with(|c: char| c.is_alphabetic() && !is_short(c)));
        let is_switch = by_long.is_some_and(|flag| !flag.get_action().takes_values());
        match value {
            Some("false") if is_switch => {}
            Some("true") if is_switch => rewritten.push(format!("--{long}").into()),
            // An unknown word gets the second dash too, so that the error names it whole.
            _ if long == name && (by_long.is_some() || is_word) => {
                rewritten.push(OsString::from_iter(["-".into(), arg]));
            }
            _ => rewritten.push(arg),
        }
        if value.is_none() && by_long.or(by_short).is_some_and(takes_next_word) {
            rewritten.extend(args.next());
        }
    }
    rewritten.extend(args);
    rewritten
}

fn takes_next_word(flag: &Arg) -> bool {
    flag.get_action().takes_values() && !flag.is_require_equals_set()
}

/// Splits each `KEY=VALUE`. The error repeats none of them, since they may be secrets.
pub fn key_values(flag: &str, values: &[String]) -> Outcome<BTreeMap<String, String>> {
    let split = |pair: &String| match pair.split_once('=') {
        Some((key, value)) if !key.is_empty() => Ok((key.to_owned(), value.to_owned())),
        _ => Err(Failure::Usage(format!("write each --{flag} as KEY=VALUE"))),
    };
    values.iter().map(split).collect()
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    fn rewrite(line: &str) -> String {
        let args = ["piton"].into_iter().chain(line.split(' ')).map(OsString::from);
        let args = with_double_dashes(&crate::Cli::command(), args);
        args[1..].join(" ".as_ref()).into_string().unwrap()
    }

    #[test]
    fn long_flags_may_have_one_dash() {
        assert_eq!(
            rewrite("job run -detach -var a=1 -var-file=x -json f"),
            "job run --detach --var a=1 --var-file=x --json f"
        );
        assert_eq!(rewrite("job stop -purge=true -detach=false x"), "job stop --purge x");
        assert_eq!(rewrite("alloc logs -f -n 5 -stderr a"), "alloc logs -f -n 5 --stderr a");
    }

    #[test]
    fn values_are_not_flags() {
        assert_eq!(
            rewrite("-namespace job job status -- -json"),
            "--namespace job job status -- -json"
        );
        assert_eq!(rewrite("job run -var -detach -"), "job run --var -detach -");
    }

    #[test]
    fn the_command_of_exec_is_left_alone() {
        assert_eq!(
            rewrite("alloc exec -t -task web ab12 find -task -json=false"),
            "alloc exec -t --task web ab12 find -task -json=false"
        );
    }

    #[test]
    fn a_malformed_secret_is_not_repeated() {
        let error = key_values("secret", &["hunter2".into()]).unwrap_err();
        assert_eq!(error.to_string(), "write each --secret as KEY=VALUE");
    }
}
