//! The command line: argument parsing, and one file for each subcommand.

pub fn main() -> std::process::ExitCode {
    std::process::ExitCode::FAILURE
}
