//! Answers on stdout, for pipes and scripts.

/// The form of what goes to stdout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// The answer alone
    Text,
    /// One JSON object for each turn
    Json,
    /// One JSON line for each event
    Events,
}
