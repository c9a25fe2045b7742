//! Compiling JSON schemas, which come from users, clients and MCP servers.

use std::thread;

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::engine::grammar::Grammar;
use crate::limits::SCHEMA_OBJECTS;

/// llguidance follows each `$ref` by recursion, with about 3 KB of stack for each object on its way.
const STACK_BYTES: usize = SCHEMA_OBJECTS * (12 << 10);

/// Calls `compile`, which reads `schemas`, with stack enough for any that are within the limit.
pub(super) fn compile<'a>(
    schemas: impl IntoIterator<Item = &'a Value>,
    compile: impl FnOnce() -> Result<Grammar> + Send,
) -> Result<Grammar> {
    let is_small = schemas.into_iter().all(|schema| objects(schema) <= SCHEMA_OBJECTS);
    ensure!(is_small, "a schema may hold at most {SCHEMA_OBJECTS} objects");
    thread::scope(|scope| {
        let compiler =
            thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, compile)?;
        compiler.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn objects(value: &Value) -> usize {
    match value {
        Value::Array(items) => items.iter().map(objects).sum(),
        Value::Object(map) => 1 + map.values().map(objects).sum::<usize>(),
        _ => 0,
    }
}
