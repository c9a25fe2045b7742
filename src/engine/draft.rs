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

/// How often a guess was right in a replay of Granite's transcripts, smoothed. Rows go by the
/// longest match; columns by whether the vote was close, had one voter, or was a clear majority.
const RATES: [[f32; 3]; 6] = [
    [0.18, 0.29, 0.52],
    [0.34, 0.51, 0.80],
    [0.48, 0.55, 0.87],
    [0.50, 0.63, 0.87],
    [0.40, 0.72, 0.85],
    [0.40, 0.94, 0.95],
];
/// The match at which each row of `RATES` after the first begins.
const MATCH_CLASSES: [usize; 5] = [2, 3, 4, 6, LONGEST_MATCH];
/// How far one right or wrong guess moves the log odds of later ones, at most.
const LEARNING: f32 = 0.3;
/// However long a run of luck, the log odds stay this near those of `RATES`.
const MOST_BIAS: f32 = 2.5;

#[derive(Clone, Copy, Debug)]
pub struct Guess {
    pub token: u32,
    /// The chance that this guess and all before it are right.
    pub chance: f32,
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
    /// Added to the log odds of every guess: how much more this text repeats than is usual.
    bias: f32,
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
    pub fn guess(&mut self, tokens: &mut Vec<u32>, most: usize) -> Vec<Guess> {
        self.short.update(tokens);
        self.long.update(tokens);
        let mut guesses = Vec::new();
        let mut chance = 1.0;
        while guesses.len() < most
            && chance > HOPELESS
            && let Some((token, rate)) = self.vote(tokens)
        {
            chance *= rate / (rate + (1.0 - rate) * (-self.bias).exp());
            guesses.push(Guess { token, chance });
            tokens.push(token);
        }
        tokens.truncate(tokens.len() - guesses.len());
        guesses
    }

    /// Learns from the tokens that really came, whether or not the guesses were drafted. Those after
    /// a wrong one say nothing.
    pub fn learn(&mut self, guesses: &[Guess], actual: &[u32]) {
        let mut earlier = 1.0;
        for (guess, &token) in guesses.iter().zip(actual) {
            let surprise = f32::from(guess.token == token) - guess.chance / earlier;
            self.bias = (self.bias + LEARNING * surprise).clamp(-MOST_BIAS, MOST_BIAS);
            if guess.token != token {
                break;
            }
            earlier = guess.chance;
        }
    }

    /// The likeliest next token, and its entry in `RATES`.
    fn vote(&self, tokens: &[u32]) -> Option<(u32, f32)> {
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
        let length = MATCH_CLASSES.partition_point(|&from| from <= winner.longest);
        Some((winner.token, RATES[length][agreement]))
    }
}
