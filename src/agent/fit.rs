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

    let mut bytes_left: usize = history.iter().map(bytes).sum();
    let (mut bytes_since_point, mut worth_trying) = (context, usize::MAX);
    for (dropped, turn) in starts.windows(2).enumerate() {
        // A token is about four bytes.
        if bytes_since_point >= context {
            bytes_since_point = 0;
            if bytes_left <= worth_trying {
                match attempt(&shortened(turn[0], MOST_RESERVED.min(context / 4)), dropped) {
                    Ok(fitted) => return Ok(fitted),
                    Err(error) => worth_trying = may_fit(bytes_left, error.downcast()?),
                }
            }
        }
        let turn_bytes: usize = history[turn[0]..turn[1]].iter().map(bytes).sum();
        bytes_since_point += turn_bytes;
        bytes_left -= turn_bytes;
    }
    attempt(&shortened(starts.last().copied().unwrap_or(0), 0), starts.len().saturating_sub(1))
}

/// How much of a history that overflowed is worth the next attempt. Trying every point would cost
/// the square of a long chat. It errs on the long side, as later turns may be sparser in tokens.
fn may_fit(bytes: usize, Overflow { needed, context, .. }: Overflow) -> usize {
    (bytes as f64 * (1.25 * context as f64 / needed as f64).max(0.5)) as usize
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
