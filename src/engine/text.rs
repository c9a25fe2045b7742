//! Tokens' bytes as a stream of text.

/// Gives whole characters only, and nothing from a stop string on.
#[derive(Default)]
pub struct TextStream {
    stops: Vec<String>,
    /// The first bytes of a character.
    partial: Vec<u8>,
    /// Text that may turn out to begin a stop string.
    held: String,
    stopped: bool,
}

impl TextStream {
    pub fn new(stops: &[String]) -> Self {
        Self { stops: stops.to_vec(), ..Self::default() }
    }

    /// The text that is now certain. Bytes that are not UTF-8 become U+FFFD.
    pub fn push(&mut self, bytes: &[u8]) -> String {
        if self.stopped {
            return String::new();
        }
        self.partial.extend_from_slice(bytes);
        let tail = self.partial.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let unfinished = str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
        let whole = self.partial.len() - if unfinished { tail.len() } else { 0 };
        self.held.push_str(&String::from_utf8_lossy(&self.partial[..whole]));
        self.partial.drain(..whole);

        if let Some(stop) = self.stops.iter().filter_map(|stop| self.held.find(stop)).min() {
            self.stopped = true;
            self.held.truncate(stop);
            self.partial.clear();
            return std::mem::take(&mut self.held);
        }
        let may_stop = |&at: &usize| self.stops.iter().any(|s| s.starts_with(&self.held[at..]));
        let certain = self.held.char_indices().map(|(at, _)| at).find(may_stop);
        let rest = self.held.split_off(certain.unwrap_or(self.held.len()));
        std::mem::replace(&mut self.held, rest)
    }

    /// Whether a stop string has come.
    pub fn stopped(&self) -> bool {
        self.stopped
    }

    /// What was held back, now that nothing more will come.
    pub fn finish(&mut self) -> String {
        std::mem::take(&mut self.held)
            + &String::from_utf8_lossy(&std::mem::take(&mut self.partial))
    }
}
