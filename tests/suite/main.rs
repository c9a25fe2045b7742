//! Tests through the binary and the public library. They are one program, so they link once.

mod support;

mod agent;
mod cpu;
mod engine;
mod install;
#[cfg(target_os = "linux")]
mod log;
mod models;
mod opencl;
mod scripts;
mod tui;
