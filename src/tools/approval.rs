//! What the user must agree to before a call runs.

use serde::Serialize;

/// A question for the user. Its text comes from a model, so it must be made safe for display.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Approval {
    pub tool: String,
    /// What would happen, in one line.
    pub summary: String,
    /// The exact command, arguments or change.
    pub detail: String,
    /// Whether `detail` is a unified diff.
    pub diff: bool,
    /// What [`Decision::Always`] covers besides the tool: one path, when the path is the concern.
    #[serde(skip)]
    pub scope: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    Once,
    /// For the rest of this chat.
    Always,
    No,
}
