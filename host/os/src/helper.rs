//! Lets any program that links Piton serve as its helper processes.
//!
//! The agent starts `/proc/self/exe` under a helper's name, and a constructor takes over before
//! `main`. That is why an embedder needs no second program and no call of its own.

/// Makes the executable run `$main` instead of its own when its `argv[0]` is `$name`. `$main` gets
/// the remaining arguments, and returns the exit code.
#[macro_export]
macro_rules! helper {
    ($name:expr, $main:expr) => {
        #[used]
        #[unsafe(link_section = ".init_array")]
        static CONSTRUCTOR: extern "C" fn() = {
            extern "C" fn construct() {
                $crate::run_if_named($name, $main);
            }
            construct
        };
    };
}

pub fn run_if_named(name: &str, main: fn(Vec<String>) -> i32) {
    // Whoever runs a setuid program chooses its `argv[0]`, and a helper does as it is told.
    if has_borrowed_privileges() {
        return;
    }
    // musl passes no arguments to constructors, so they are read from /proc on every libc.
    let Ok(line) = std::fs::read("/proc/self/cmdline") else { return };
    let line = line.strip_suffix(b"\0").unwrap_or(&line);
    let mut args =
        line.split(|byte| *byte == 0).map(|arg| String::from_utf8_lossy(arg).into_owned());
    if args.next().is_some_and(|own| own == name) {
        std::process::exit(main(args.collect()));
    }
}

/// Whether this program was given privileges that its caller lacks, by a set-id bit or by file
/// capabilities. Its arguments and environment are then a stranger's.
pub fn has_borrowed_privileges() -> bool {
    // SAFETY: this only reads what the kernel passed to the program.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}
