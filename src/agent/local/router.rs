//! Which tools a message needs, asked of the model under a short prompt of its own.
//!
//! Under its tool prompt, a small Granite starts a call for nearly any message, and rarely makes a
//! second one. Shown examples, and asked only for names, it judges both far better. This prompt
//! holds none of the answers or results, so it stays short. `tests/bench/routing.py` scores it.

use crate::chat::{Message, Role, ToolSpec};
use crate::tools;

/// The model's word for a message that needs no tool.
pub(super) const NONE: &str = "none";
/// The examples make the model eager, so this much doubt is enough to call nothing.
pub(super) const DOUBT: f32 = 0.25;
pub(super) const MOST_TOKENS: usize = 32;

/// How much of each end of a long text is shown.
const SHOWN_BYTES: usize = 400;

const NEED_NONE: [&str; 8] = [
    "Who painted the Mona Lisa?",
    "Write a short story about a fox.",
    "How do I rename a folder in PowerShell?",
    "List the planets.",
    "Solve x + a = 2a for x.",
    "Find me a good novel to read.",
    "Put \"see you soon\" into Spanish.",
    "Write a C function that sorts an array.",
];

/// The examples, and then each of the user's messages, each answered with the tools that it took.
pub(super) fn conversation(history: &[Message], tools: &[&ToolSpec]) -> Vec<Message> {
    let mut messages = vec![Message::system(instructions(history, tools))];
    let examples = tools::examples(tools);
    for index in 0..examples.len().max(NEED_NONE.len()) {
        let pair = [examples.get(index).copied(), NEED_NONE.get(index).map(|text| (*text, NONE))];
        for (text, plan) in pair.into_iter().flatten() {
            messages.extend([Message::user(text), Message::assistant(plan)]);
        }
    }

    let turns = history.chunk_by(|_, next| next.role != Role::User);
    for turn in turns.filter(|turn| turn[0].role == Role::User) {
        let attached = turn[0].documents.iter().map(|document| &document.name);
        let attached: String =
            attached.map(|name| format!("\n({name} is attached in full.)")).collect();
        let mut called: Vec<&str> = calls(turn).collect();
        called.dedup();
        let plan = if called.is_empty() { NONE.into() } else { called.join(", ") };
        messages
            .extend([Message::user(clip(&turn[0].content) + &attached), Message::assistant(plan)]);
    }
    messages
}

fn instructions(history: &[Message], tools: &[&ToolSpec]) -> String {
    let line = |tool: &&ToolSpec| format!("- {}: {}\n", tool.name, clip(&tool.description));
    let menu: String = tools.iter().map(line).collect();
    let custom = history.iter().take_while(|message| message.role == Role::System);
    let custom: String = custom
        .map(|told| format!("\n\nThe assistant was told: \"{}\"", clip(&told.content)))
        .collect();
    format!(
        "You decide whether an assistant needs a tool to answer the user's last message. The tools:\n\
         {menu}- {NONE}: No tool is needed, or none of them fits. For general knowledge, explanations, \
         how-to questions, creative writing, translation, advice and small talk.\nReply with only the \
         name of the tool, or {NONE}. If the message takes several steps, name a tool for each, in \
         order.{custom}"
    )
}

/// What has happened since the user last spoke.
pub(super) fn this_turn(history: &[Message]) -> &[Message] {
    history.rsplit(|message| message.role == Role::User).next().unwrap_or_default()
}

/// The first step of the model's `plan` that `turn` has yet to take. A plan is dropped once a call
/// fails or strays from it.
pub(super) fn next_step<'a>(
    plan: &str,
    turn: &[Message],
    tools: &[&'a ToolSpec],
) -> Option<&'a ToolSpec> {
    let words = plan.lines().next()?.split(',').map(str::trim);
    let named = |word| tools.iter().copied().find(|tool| tool.name == word);
    let prepared = |step| [tools::prerequisite(step).and_then(named), Some(step)];
    let mut steps: Vec<&ToolSpec> = words.filter_map(named).flat_map(prepared).flatten().collect();
    if turn.iter().any(|message| message.failed)
        || !calls(turn).all(|name| steps.iter().any(|step| step.name == name))
    {
        return None;
    }
    steps.retain(|step| !calls(turn).any(|name| name == step.name));
    steps.first().copied()
}

fn calls(turn: &[Message]) -> impl Iterator<Item = &str> {
    turn.iter().flat_map(|message| &message.tool_calls).map(|call| call.name.as_str())
}

fn clip(text: &str) -> String {
    if text.len() <= 2 * SHOWN_BYTES {
        return text.into();
    }
    let (head, tail) =
        (text.floor_char_boundary(SHOWN_BYTES), text.ceil_char_boundary(text.len() - SHOWN_BYTES));
    format!("{} … {}", &text[..head], &text[tail..])
}
