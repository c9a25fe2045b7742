//! Guessing the next tokens from what followed the same words earlier in the sequence.
//!
//! Every recent place where the text ended as it does now votes for the token that came next
//! there, and a longer match has a far heavier vote.

pub const MOST_DRAFTED: usize = 7;

/// Matches are measured up to this many tokens.
const LONGEST_MATCH: usize = 12;
/// How many places each index offers, latest first.
const PLACES: usize = 24;
/// How many times heavier a vote is for each further token of its match.
const VOTE_GROWTH: f32 = 4.0;
/// Guessing ends when the whole draft is less likely than this to be right.
const HOPELESS: f32 = 0.05;
const BUCKET_BITS: u32 = 12;

#[derive(Clone, Copy, Debug)]
pub struct Guess {
    pub token: u32,
    /// The chance that this guess and all before it are right.
    pub chance: f32,
    evidence: Evidence,
}

/// What speaks for a guess, in few enough classes that each soon has a record.
#[derive(Clone, Copy, Debug)]
struct Evidence {
    /// Grows with the longest match.
    length: usize,
    /// 0 if the vote was close, 1 if it was clear or had one voter, 2 if several were of one mind.
    agreement: usize,
}

/// How often guesses have been right, for each class of evidence.
pub struct Record([[f32; 3]; 6]);

impl Default for Record {
    /// The rates in a replay of Granite's transcripts, smoothed.
    fn default() -> Self {
        Self([
            [0.18, 0.29, 0.52],
            [0.34, 0.51, 0.80],
            [0.48, 0.55, 0.87],
            [0.50, 0.63, 0.87],
            [0.40, 0.72, 0.85],
            [0.40, 0.94, 0.95],
        ])
    }
}

impl Record {
    /// Learns from the tokens that really came. Guesses after a wrong one say nothing.
    pub fn score(&mut self, guesses: &[Guess], actual: &[u32]) {
        for (guess, &token) in guesses.iter().zip(actual) {
            let rate = &mut self.0[guess.evidence.length][guess.evidence.agreement];
            *rate += (f32::from(guess.token == token) - *rate) / 32.0;
            if guess.token != token {
                break;
            }
        }
    }
}

/// The positions of a sequence, chained by a hash of the `N` tokens before each.
#[derive(Default)]
struct Index<const N: usize> {
    /// For each hash, its latest position. Position 0 follows nothing, and so stands for none.
    latest: Vec<u32>,
    /// For each position, the one before it with the same hash.
    earlier: Vec<u32>,
}

impl<const N: usize> Index<N> {
    fn bucket(tokens: &[u32]) -> Option<usize> {
        let mix = |hash: u32, token: &u32| (hash ^ token).wrapping_mul(0x9e37_79b1);
        Some((tokens.last_chunk::<N>()?.iter().fold(0, mix) >> (32 - BUCKET_BITS)) as usize)
    }

    fn update(&mut self, tokens: &[u32]) {
        self.latest.resize(1 << BUCKET_BITS, 0);
        for position in self.earlier.len()..tokens.len() {
            let bucket = Self::bucket(&tokens[..position]);
            let replace = |bucket| std::mem::replace(&mut self.latest[bucket], position as u32);
            self.earlier.push(bucket.map_or(0, replace));
        }
    }

    /// Positions that may follow the same `N` tokens as `tokens` ends with.
    fn places(&self, tokens: &[u32]) -> impl Iterator<Item = usize> {
        let latest = Self::bucket(tokens).map(|bucket| self.latest[bucket] as usize);
        std::iter::successors(latest, |&place| Some(self.earlier[place] as usize))
            .take_while(|&place| place > 0)
            .take(PLACES)
    }
}

/// A common last token has too many places to visit, so long matches have an index of their own.
#[derive(Default)]
pub struct Drafter {
    short: Index<1>,
    long: Index<3>,
}

struct Candidate {
    token: u32,
    votes: f32,
    voters: usize,
    longest: usize,
}

impl Drafter {
    /// Guesses up to `most` tokens after `tokens`, which only ever grows from one call to the next,
    /// and is left as it was.
    pub fn guess(&mut self, tokens: &mut Vec<u32>, most: usize, record: &Record) -> Vec<Guess> {
        self.short.update(tokens);
        self.long.update(tokens);
        let mut guesses = Vec::new();
        let mut chance = 1.0;
        while guesses.len() < most
            && chance > HOPELESS
            && let Some((token, evidence)) = self.vote(tokens)
        {
            chance *= record.0[evidence.length][evidence.agreement];
            guesses.push(Guess { token, chance, evidence });
            tokens.push(token);
        }
        tokens.truncate(tokens.len() - guesses.len());
        guesses
    }

    fn vote(&self, tokens: &[u32]) -> Option<(u32, Evidence)> {
        let measure = |place: usize| {
            let pairs = tokens[..place].iter().rev().zip(tokens.iter().rev());
            (place, pairs.take(LONGEST_MATCH).take_while(|(a, b)| a == b).count())
        };
        let long = self.long.places(tokens).map(measure).filter(|(_, length)| *length >= 3);
        let short =
            self.short.places(tokens).map(measure).filter(|(_, length)| (1..3).contains(length));

        let mut candidates: Vec<Candidate> = Vec::new();
        for (place, length) in long.chain(short) {
            let (token, votes) = (tokens[place], VOTE_GROWTH.powi(length as i32));
            match candidates.iter_mut().find(|candidate| candidate.token == token) {
                Some(candidate) => {
                    candidate.votes += votes;
                    candidate.voters += 1;
                    candidate.longest = candidate.longest.max(length);
                }
                None => candidates.push(Candidate { token, votes, voters: 1, longest: length }),
            }
        }

        // A tie goes to the latest place, which came first.
        let winner = candidates.iter().reduce(|a, b| if b.votes > a.votes { b } else { a })?;
        let share = winner.votes / candidates.iter().map(|each| each.votes).sum::<f32>();
        let agreement = if share < 0.7 { 0 } else { 1 + usize::from(winner.voters > 1) };
        let length = [2, 3, 4, 6, LONGEST_MATCH].partition_point(|&from| from <= winner.longest);
        Some((winner.token, Evidence { length, agreement }))
    }
}
