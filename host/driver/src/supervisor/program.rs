//! Finds a program and executes it, or explains why not.

use std::ffi::{CString, c_char};
use std::io;
use std::path::Path;

use piton_os::DEFAULT_PATH;
use piton_spec::job::Vars;
use rustix::io::Errno;

use crate::StartError;

/// Returns only if it fails. No message quotes an argument or a value, which may be secret.
pub fn execute(program: &str, argv: &[String], env: &Vars) -> StartError {
    let refuse = |why: &str| StartError::Program { program: program.into(), why: why.into() };
    if let Some(name) = env.keys().find(|name| name.is_empty() || name.contains('=')) {
        return refuse(&format!("{name:?} cannot be the name of an environment variable"));
    }
    let pairs = env.iter().map(|(name, value)| format!("{name}={value}"));
    let (Some(argv), Some(pairs)) = (c_strings(argv.iter().cloned()), c_strings(pairs)) else {
        return refuse("an argument or an environment variable holds a NUL byte; remove it");
    };
    let (argv, pairs) = (pointers(&argv), pointers(&pairs));

    let path = env.get("PATH").map_or(DEFAULT_PATH, String::as_str);
    let (dirs, mut why) = if program.contains('/') {
        ("", "the task has no such file; check the path as the task sees it".into())
    } else {
        (
            path,
            format!(
                "it is not in the task's PATH ({path}); install it, give its full path, or set PATH in the task's `env`"
            ),
        )
    };
    for candidate in dirs.split(':').map(|dir| Path::new(dir).join(program)) {
        let Ok(file) = CString::new(candidate.as_os_str().as_encoded_bytes()) else { break };
        // SAFETY: both lists end in a null pointer, and their strings are still alive.
        unsafe { libc::execve(file.as_ptr(), argv.as_ptr(), pairs.as_ptr()) };
        let error = io::Error::last_os_error();
        match Errno::from_io_error(&error) {
            Some(Errno::NOENT) if candidate.is_file() => {
                return refuse("its interpreter is missing; check its `#!` line or its loader");
            }
            Some(Errno::NOENT | Errno::NOTDIR) => {}
            // A directory of the PATH that the user cannot search says nothing about the program.
            Some(Errno::ACCESS) if !dirs.is_empty() && !candidate.is_file() => {}
            Some(Errno::ACCESS) => {
                why = "permission denied; make it a file that the task's user may execute".into();
            }
            Some(Errno::NOEXEC) => {
                return refuse("it is not a program for this machine; a script needs a `#!` line");
            }
            Some(Errno::TOOBIG) => return refuse("its arguments and environment are too long"),
            Some(Errno::LOOP | Errno::NAMETOOLONG) => return refuse(&error.to_string()),
            _ => return StartError::System(format!("cannot run {program:?}: {error}")),
        }
    }
    refuse(&why)
}

fn c_strings(texts: impl Iterator<Item = String>) -> Option<Vec<CString>> {
    texts.map(|text| CString::new(text).ok()).collect()
}

fn pointers(strings: &[CString]) -> Vec<*const c_char> {
    strings.iter().map(|string| string.as_ptr()).chain([std::ptr::null()]).collect()
}
