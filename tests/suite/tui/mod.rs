//! Settings, rendering, saved chats and the TUI.

mod config;
