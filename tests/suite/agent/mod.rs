//! Prompts, replies, tools and the turn loop.

mod grammars;
mod mcp;
#[cfg(unix)]
mod mcp_faults;
#[cfg(unix)]
mod programs;
mod prompts;
mod puppet;
mod replies;
pub mod scripted;
mod session;
mod splitter;
mod tools;
mod turns;
