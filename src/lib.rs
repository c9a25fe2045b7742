//! Local chat in the terminal, on its own inference engine.
//!
//! Each module imports only from those declared above it; `docs/architecture.md` has the tour.

pub mod exit;
pub mod limits;
pub mod paths;
pub mod tls;

pub mod log;

pub mod quant;

pub mod model;

pub mod backend;

pub mod engine;

pub mod chat;

pub mod tools;

pub mod agent;

pub mod config;
pub mod store;

pub mod render;

pub mod script;
pub mod serve;
pub mod tui;

pub mod cli;
