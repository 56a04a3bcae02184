//! The `piton` command.

fn main() -> std::process::ExitCode {
    piton::cli::main()
}
