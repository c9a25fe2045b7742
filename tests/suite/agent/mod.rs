//! Prompts, replies, tools and the turn loop.

pub mod scripted;
mod session;
mod splitter;
mod turns;
