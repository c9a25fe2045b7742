//! Settings, rendering, saved chats and the TUI.

mod commands;
mod config;
mod conversation;
mod driver;
#[cfg(unix)]
mod faults;
mod input;
mod released;
mod render;
mod screens;
mod store;
#[cfg(unix)]
mod terminal;
mod themes;

/// What Granite really wrote: each transcript's name, reasoning and response.
fn transcripts() -> Vec<(String, mica::chat::Message)> {
    let split = |line: &str| {
        let case: serde_json::Value = serde_json::from_str(line).unwrap();
        let mut splitter =
            mica::chat::Splitter::new(mica::chat::Dialect::named("granite").unwrap());
        let mut reply = mica::chat::Message::assistant("");
        splitter.push(case["output"].as_str().unwrap()).iter().for_each(|piece| reply.add(piece));
        splitter.finish().iter().for_each(|piece| reply.add(piece));
        (case["name"].as_str().unwrap().to_owned(), reply)
    };
    include_str!("../../cases/granite-transcripts.jsonl").lines().map(split).collect()
}

fn transcript(name: &str) -> mica::chat::Message {
    transcripts().into_iter().find(|(case, _)| case == name).unwrap().1
}
