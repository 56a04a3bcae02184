//! Lets any program that links Piton serve as its helper processes.
//!
//! The agent starts `/proc/self/exe` under one of the names below, and a constructor takes over
//! before `main`. That is why an embedder needs no second program and no call of its own.

/// A helper's `argv[0]`, and its `main`, which gets the remaining arguments.
type Helper = (&'static str, fn(Vec<String>) -> i32);

const HELPERS: &[Helper] = &[
    (crate::csi_local::HELPER_NAME, crate::csi_local::helper_main),
    (crate::driver::SPAWNER_NAME, crate::driver::spawner_main),
    (crate::hook::COMPILER_NAME, crate::hook::compiler_main),
];

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = divert;

extern "C" fn divert() {
    // Whoever runs a setuid program chooses its `argv[0]`, and a helper does as it is told.
    if crate::os::has_borrowed_privileges() {
        return;
    }
    // musl passes no arguments to constructors, so they are read from /proc on every libc.
    let Ok(line) = std::fs::read("/proc/self/cmdline") else { return };
    let line = line.strip_suffix(b"\0").unwrap_or(&line);
    let mut args =
        line.split(|byte| *byte == 0).map(|arg| String::from_utf8_lossy(arg).into_owned());
    let name = args.next().unwrap_or_default();
    if let Some((_, main)) = HELPERS.iter().find(|(helper, _)| *helper == name) {
        std::process::exit(main(args.collect()));
    }
}
