//! A chat is a tree of turns. Editing, regenerating and continuing all add a branch, so a
//! finished turn never changes, and two programs can add to one chat.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicI64, Ordering};

use chrono::{Local, NaiveDate, Utc};
use serde::{Deserialize, Serialize};

use crate::agent::Finish;
use crate::chat::{Message, Role, ToolCall};

/// A message from the user, and all that followed until the next.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    /// Later turns have higher ids.
    pub id: i64,
    pub parent: Option<i64>,
    /// Never empty: the first is the user's.
    pub messages: Vec<Message>,
    pub notes: Vec<Note>,
    pub thought_seconds: f32,
    pub ending: Ending,
    /// The tokens in the model's context when the turn ended, if known.
    pub context_used: usize,
}

/// Something that mica, not the model, had to say.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Note {
    /// The index of the message that it follows.
    pub after: usize,
    pub text: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// Still being written, or its writer was killed.
    Open,
    Complete,
    Stopped,
    Length,
    Failed(String),
}

impl From<Finish> for Ending {
    fn from(finish: Finish) -> Self {
        match finish {
            Finish::Stop => Self::Complete,
            Finish::Cancelled => Self::Stopped,
            Finish::Length => Self::Length,
        }
    }
}

impl Turn {
    pub fn new(question: Message) -> Self {
        let (messages, notes) = (vec![question], Vec::new());
        Self {
            id: 0,
            parent: None,
            messages,
            notes,
            thought_seconds: 0.0,
            ending: Ending::Open,
            context_used: 0,
        }
    }

    pub fn question(&self) -> &Message {
        &self.messages[0]
    }

    /// What the model answered, as it wrote it.
    pub fn response(&self) -> String {
        let replies =
            self.messages.iter().filter(|m| m.role == Role::Assistant && !m.content.is_empty());
        replies.map(|message| message.content.as_str()).collect::<Vec<_>>().join("\n\n")
    }

    /// The result of a call in the message at `index`. Some servers use an id again each round.
    pub fn result_of(&self, index: usize, call: &ToolCall) -> Option<&Message> {
        let mut results = self.messages[index + 1..].iter().take_while(|m| m.role == Role::Tool);
        results.find(|result| result.tool_call_id.as_ref() == Some(&call.id))
    }

    /// The first call of the last reply that has no result yet.
    pub fn awaited_call(&self) -> Option<&ToolCall> {
        let index = self.messages.iter().rposition(|message| message.role == Role::Assistant)?;
        self.messages[index].tool_calls.iter().find(|call| self.result_of(index, call).is_none())
    }
}

/// What a list of chats shows.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Summary {
    pub id: String,
    pub title: String,
    /// Milliseconds since 1970.
    pub updated: i64,
    /// The text around a match, in the results of a search.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub excerpt: String,
}

impl Summary {
    /// The local time if that was today, and otherwise the date.
    pub fn when(&self) -> String {
        let time = chrono::DateTime::from_timestamp_millis(self.updated)
            .unwrap_or_default()
            .with_timezone(&Local);
        let is_today = time.date_naive() == Local::now().date_naive();
        time.format(if is_today { "today %H:%M" } else { "%Y-%m-%d" }).to_string()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Chat {
    pub id: String,
    pub title: String,
    /// The day that the model is told it is. It stays, so that a cached prefix outlives midnight.
    pub date: NaiveDate,
    /// It was started under a title that scripts will find it by.
    pub(super) is_named: bool,
    /// In the order of their ids.
    pub(super) turns: Vec<Turn>,
    /// The branch in view, as indexes into `turns`.
    branch: Vec<usize>,
    /// The ids of the turns that have each parent, in order.
    children: HashMap<Option<i64>, Vec<i64>>,
}

impl Chat {
    /// An empty title gives way to the start of the first message.
    pub fn new(title: &str) -> Self {
        let id = format!("{:010x}", random() >> 24);
        let chat = Self::restore(id, title.to_owned(), Local::now().date_naive(), Vec::new(), 0);
        Self { is_named: !title.is_empty(), ..chat }
    }

    pub(super) fn restore(
        id: String,
        title: String,
        date: NaiveDate,
        turns: Vec<Turn>,
        head: i64,
    ) -> Self {
        let mut children = HashMap::<_, Vec<_>>::new();
        turns.iter().for_each(|turn| children.entry(turn.parent).or_default().push(turn.id));
        let mut chat =
            Self { id, title, date, is_named: false, turns, branch: Vec::new(), children };
        chat.check_out(head);
        chat
    }

    fn check_out(&mut self, head: i64) {
        let find = |id: i64, before: usize| {
            self.turns[..before].binary_search_by_key(&id, |turn| turn.id).ok()
        };
        let last = find(head, self.turns.len()).or(self.turns.len().checked_sub(1));
        self.branch = std::iter::successors(last, |&at| find(self.turns[at].parent?, at)).collect();
        self.branch.reverse();
    }

    /// The number of turns on the branch in view.
    pub fn len(&self) -> usize {
        self.branch.len()
    }

    pub fn is_empty(&self) -> bool {
        self.branch.is_empty()
    }

    pub fn turn(&self, depth: usize) -> &Turn {
        &self.turns[self.branch[depth]]
    }

    pub fn branch(&self) -> impl DoubleEndedIterator<Item = &Turn> {
        self.branch.iter().map(|&at| &self.turns[at])
    }

    pub fn last(&self) -> Option<&Turn> {
        self.branch().next_back()
    }

    pub fn last_mut(&mut self) -> Option<&mut Turn> {
        self.turns.get_mut(*self.branch.last()?)
    }

    /// Makes `turn` the last one, at `depth`. Any that stood there stay, on another branch.
    pub fn add(&mut self, depth: usize, turn: Turn) {
        if self.title.is_empty() {
            let words = turn.question().content.split_whitespace();
            self.title = words
                .flat_map(|word| word.chars().chain([' ']))
                .take(80)
                .collect::<String>()
                .trim_end()
                .to_owned();
        }
        self.branch.truncate(depth);
        let id = next_id(self.turns.last().map_or(0, |turn| turn.id));
        let parent = self.last().map(|turn| turn.id);
        self.turns.push(Turn { id, parent, ..turn });
        self.children.entry(parent).or_default().push(id);
        self.branch.push(self.turns.len() - 1);
    }

    /// The chat with no turn but its last, which is all that `Store::save` reads.
    pub fn tip(&self) -> Self {
        let last = self.last().into_iter().cloned().collect();
        let tip = Self::restore(self.id.clone(), self.title.clone(), self.date, last, 0);
        Self { is_named: self.is_named, ..tip }
    }

    /// The ids of the turns that can stand at `depth`, and which of them does.
    pub fn versions(&self, depth: usize) -> (&[i64], usize) {
        let shown = self.turn(depth);
        let ids = &self.children[&shown.parent];
        (ids, ids.partition_point(|id| *id < shown.id))
    }

    /// Shows the branch through the turn `id` that was added to last.
    pub fn switch_to(&mut self, id: i64) {
        let mut family = vec![id];
        for turn in &self.turns {
            if turn.parent.is_some_and(|parent| family.binary_search(&parent).is_ok()) {
                family.push(turn.id);
            }
        }
        self.check_out(family[family.len() - 1]);
    }

    /// The branch as a model should see it: without questions that failed outright, or calls that
    /// never ran.
    pub fn messages(&self) -> Vec<Message> {
        let is_void =
            |turn: &Turn| matches!(turn.ending, Ending::Failed(_)) && turn.messages.len() == 1;
        let mut messages = Vec::new();
        for turn in self.branch().filter(|turn| !is_void(turn)) {
            for (index, mut message) in turn.messages.iter().cloned().enumerate() {
                message.tool_calls.retain(|call| turn.result_of(index, call).is_some());
                messages.push(message);
            }
        }
        messages
    }
}

fn random() -> u64 {
    RandomState::new().hash_one(())
}

/// The time, with random low bits so that two programs do not meet.
fn next_id(after: i64) -> i64 {
    static LAST: AtomicI64 = AtomicI64::new(0);
    let fresh = Utc::now().timestamp_micros() << 10 | (random() >> 54) as i64;
    LAST.fetch_max(fresh.max(after), Ordering::Relaxed);
    LAST.fetch_add(1, Ordering::Relaxed) + 1
}
