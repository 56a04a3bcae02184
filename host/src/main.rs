//! The `piton` command.

fn main() -> std::process::ExitCode {
    piton_cli::main()
}
