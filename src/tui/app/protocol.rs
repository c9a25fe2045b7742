//! What goes into the app, and what it asks for in return.

use crate::agent::{self, Conversation};
use crate::store::{Chat, Summary, Which};
use crate::tools::Decision;

/// Something that happened.
#[derive(Debug)]
pub enum Input {
    Terminal(crossterm::event::Event),
    Agent(agent::Event),
    /// The time that [`App::wake_at`](super::App::wake_at) asked for has come.
    Tick,
    /// The settings file or a theme was saved.
    SettingsChanged,
    /// The text that the user's editor left.
    Edited(String),
    Files(Vec<String>),
    History(Vec<String>),
    Chats(Vec<Summary>),
    Found {
        query: String,
        chats: Vec<Summary>,
    },
    Opened(Chat),
    Deleted,
    /// Saving began to fail for this reason, or works again.
    Unsaved(Option<String>),
    /// An effect failed.
    Problem(String),
}

/// Something for the runtime to do.
#[derive(Debug, PartialEq)]
pub enum Effect {
    /// Load the model that the settings now name.
    Load,
    /// Give the agent the settings as they now are.
    Configure,
    Warm(Conversation),
    Ask(Conversation),
    Answer(Decision),
    Cancel,
    ListTools,
    ForgetApprovals,
    Store(Request),
    ListFiles,
    Copy(String),
    EditDraft(String),
    EditSettings,
    Redraw,
    Suspend,
    Quit,
}

/// Work for the database.
#[derive(Debug, PartialEq)]
pub enum Request {
    Change(Change),
    Delete(String),
    List,
    Search(String),
    Open(Which),
    History,
}

#[derive(Debug, PartialEq)]
pub enum Change {
    /// Write this chat's last turn.
    Save(Chat),
    SetHead {
        chat: String,
        turn: i64,
    },
    Rename {
        chat: String,
        title: String,
    },
}

impl Change {
    /// The id of the chat that it changes.
    pub fn chat(&self) -> &str {
        match self {
            Self::Save(chat) => &chat.id,
            Self::SetHead { chat, .. } | Self::Rename { chat, .. } => chat,
        }
    }

    /// Whether both save one turn, so that `earlier` need not be written.
    pub fn replaces(&self, earlier: &Self) -> bool {
        let turn = |chat: &Chat| chat.last().map(|turn| turn.id);
        matches!((self, earlier), (Self::Save(new), Self::Save(old)) if turn(new) == turn(old))
    }
}
