use anyhow::Result;
use mica::engine::{Constraint, Finish, Request, Settings};

use super::mock::*;

#[derive(Clone, Copy, PartialEq)]
enum Slot {
    Free,
    Masked([u32; 2]),
    Forced(u32),
}

const ODD: Slot = Slot::Masked([0xaaaa_aaaa; 2]);

/// One slot for each token of the reply.
struct Form(std::vec::IntoIter<Slot>);

impl Constraint for Form {
    fn mask(&mut self) -> Result<Option<&[u32]>> {
        Ok(match &self.0.as_slice()[0] {
            Slot::Masked(mask) => Some(mask),
            _ => None,
        })
    }

    fn accept(&mut self, _: u32) -> Result<()> {
        self.0.next();
        Ok(())
    }

    fn forced(&mut self) -> Result<Vec<u32>> {
        let mut tokens = Vec::new();
        while let [Slot::Forced(token), ..] = self.0.as_slice() {
            tokens.push(*token);
            self.0.next();
        }
        Ok(tokens)
    }

    fn done(&self) -> bool {
        self.0.len() == 0
    }
}

fn fill(slots: &[Slot], max_tokens: usize) -> Request {
    let form = Form(Vec::from(slots).into_iter());
    Request { constraint: Some(Box::new(form)), ..greedy(&prompt(0, 10), max_tokens) }
}

#[test]
fn forced_tokens_cost_no_step() {
    let (engine, _) = Mock::new().start(SETTINGS);
    let (five, six) = (Slot::Forced(5), Slot::Forced(6));
    let reply = ask(&engine, fill(&[five, six, Slot::Free, six, five, ODD, six], 0));
    let free = expected(&[prompt(0, 10), vec![5, 6]].concat(), 1)[0];
    assert_eq!(reply.tokens[..5], [5, 6, free, 6, 5]);
    assert_eq!((reply.tokens[5] % 2, &reply.tokens[6..]), (1, &[6][..]));
    assert_eq!((reply.finish, reply.stats.steps), (Finish::Stop, 2));
}

#[test]
fn forced_tokens_keep_to_the_limit() {
    let (engine, _) = Mock::new().start(SETTINGS);
    let reply = ask(&engine, fill(&[Slot::Forced(5); 9], 4));
    assert_eq!((reply.tokens, reply.finish), (vec![5; 4], Finish::Length));
}

#[test]
fn a_draft_never_slips_past_a_mask() {
    let slots = [&[Slot::Free; 9][..], &[ODD], &[Slot::Free; 6], &[Slot::Forced(2)]].concat();
    let slots = slots.repeat(20);
    let [plain, drafted] = [false, true].map(|speculate| {
        ask(&Mock::new().start(Settings { speculate, ..SETTINGS }).0, fill(&slots, 0))
    });
    assert_eq!(drafted.tokens, plain.tokens);
    assert!(drafted.stats.steps < plain.stats.steps);
    assert!(slots.iter().zip(&drafted.tokens).all(|(&slot, token)| slot != ODD || token % 2 == 1));
}

#[test]
fn a_dead_end_fails_its_own_request_alone() {
    let (mock, gate) = Mock::gated();
    let (engine, _) = mock.start(SETTINGS);
    let other = engine.submit(greedy(&prompt(1, 10), 9)).unwrap();
    let stuck = engine.submit(fill(&[ODD, Slot::Masked([0; 2])], 0)).unwrap();
    drop(gate);
    assert!(read(stuck).err().unwrap().to_string().contains("no token can continue"));
    assert_eq!(read(other).unwrap().tokens, expected(&prompt(1, 10), 9));
}
