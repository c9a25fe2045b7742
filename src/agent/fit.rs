//! Fitting a long conversation into the context, by leaving out its oldest turns.

use anyhow::Result;

use super::model::{Overflow, Request};
use crate::chat::{Message, Role};

/// While older turns could go instead, a quarter of the context, up to this, is kept for the reply.
const MOST_RESERVED: usize = 2048;

/// Calls `attempt` with ever fewer turns, and how many are left out, until there is no [`Overflow`].
///
/// Turns go about a quarter of a context at a time, at points that later messages do not move. So
/// the start of the prompt, and with it the cache, lasts for many turns.
pub(super) fn fitting<T>(
    request: &Request,
    context: usize,
    mut attempt: impl FnMut(&Request, usize) -> Result<T>,
) -> Result<T> {
    let system = request.messages.iter().take_while(|message| message.role == Role::System).count();
    let (system, history) = request.messages.split_at(system);
    let starts: Vec<usize> =
        (0..history.len()).filter(|&at| at == 0 || history[at].role == Role::User).collect();
    let shortened = |start: usize, reserve| Request {
        messages: [system, &history[start..]].concat(),
        reserve,
        ..request.clone()
    };

    let mut bytes_since_attempt = context;
    for (dropped, turn) in starts.windows(2).enumerate() {
        // A token is about four bytes.
        if bytes_since_attempt >= context {
            bytes_since_attempt = 0;
            match attempt(&shortened(turn[0], MOST_RESERVED.min(context / 4)), dropped) {
                Err(error) if error.is::<Overflow>() => {}
                result => return result,
            }
        }
        bytes_since_attempt += history[turn[0]..turn[1]].iter().map(bytes).sum::<usize>();
    }
    attempt(&shortened(starts.last().copied().unwrap_or(0), 0), starts.len().saturating_sub(1))
}

fn bytes(message: &Message) -> usize {
    message.content.len()
        + message.documents.iter().map(|document| document.text.len()).sum::<usize>()
}

/// Tells the user what the model no longer sees.
pub(super) fn describe(messages: &[Message], dropped: usize) -> String {
    let mut questions = messages.iter().filter(|message| message.role == Role::User);
    let last = questions.nth(dropped - 1).and_then(|message| message.content.lines().next());
    let last = last.unwrap_or_default();
    let (start, more) = last.split_at(last.floor_char_boundary(40));
    let quote = format!("\"{start}{}\"", if more.is_empty() { "" } else { "…" });
    match dropped {
        1 => format!("The context is full: the first turn, {quote}, is left out."),
        _ => {
            format!("The context is full: the first {dropped} turns, up to {quote}, are left out.")
        }
    }
}
