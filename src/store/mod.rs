//! Saved chats.
