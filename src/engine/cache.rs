//! Which tokens each page of the key-value cache holds. No tensor is touched here.
//!
//! Pages form a tree: a page's parent holds the positions just before its own. A sequence is a
//! path from a root. It shares the full pages on that path, and alone writes the rest. Pages that
//! no sequence uses stay in the tree for a later prompt to match, until their room is needed.

use std::collections::BTreeMap;

use crate::backend::PAGE_POSITIONS;

/// Unused pages are kept up to the most ever in use at once, so that both prompts of a turn with
/// tools stay cached, and then this many more.
const SPARE_PAGES: usize = 128;

#[derive(Default)]
struct Page {
    tokens: Vec<u32>,
    parent: Option<u32>,
    children: Vec<u32>,
    users: usize,
    /// Its key in `Cache::idle`, while it has no users.
    released: u64,
}

#[derive(Default)]
pub struct Cache {
    pages: Vec<Page>,
    roots: Vec<u32>,
    /// Pages that hold nothing.
    free: Vec<u32>,
    /// Unused pages, least recently used first. Children are released before their parents, so
    /// the first is always a leaf.
    idle: BTreeMap<u64, u32>,
    clock: u64,
    most_in_use: usize,
    limit: usize,
}

/// The longest cached prefix of some tokens.
#[derive(Clone, Copy, Default)]
pub struct Prefix {
    pub length: usize,
    last_page: Option<u32>,
}

/// What the back end must do before a claimed prefix is read.
#[derive(Debug, PartialEq)]
pub struct PageCopy {
    pub from: u32,
    pub to: u32,
}

pub fn common_length(a: &[u32], b: &[u32]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

impl Cache {
    pub fn new(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    /// Every page number given out so far is below this.
    pub fn extent(&self) -> usize {
        self.pages.len()
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    /// How many more pages can be in use.
    pub fn room(&self) -> usize {
        self.limit - self.in_use()
    }

    fn in_use(&self) -> usize {
        self.pages.len() - self.free.len() - self.idle.len()
    }

    pub fn find(&self, tokens: &[u32]) -> Prefix {
        let mut best = Prefix::default();
        // Two sequences may have filled pages alike, so more than one branch can match.
        let mut branches = vec![(&self.roots, 0)];
        while let Some((children, start)) = branches.pop() {
            for &child in children {
                let page = &self.pages[child as usize];
                let common = common_length(&page.tokens, &tokens[start..]);
                if start + common > best.length {
                    best = Prefix { length: start + common, last_page: Some(child) };
                }
                if common == PAGE_POSITIONS {
                    branches.push((&page.children, start + common));
                }
            }
        }
        best
    }

    /// The pages of a prefix that was just found.
    pub fn path(&self, prefix: Prefix) -> Vec<u32> {
        let parent = |&page: &u32| self.pages[page as usize].parent;
        let mut path: Vec<u32> = std::iter::successors(prefix.last_page, parent).collect();
        path.reverse();
        path
    }

    /// Starts a sequence on a prefix that was just found. Needs room for all its pages.
    pub fn claim(&mut self, prefix: Prefix) -> (Vec<u32>, Option<PageCopy>) {
        let mut path = self.path(prefix);

        // A part page is written next, so it is copied unless nobody needs it as it is.
        let part = prefix.length % PAGE_POSITIONS;
        let source = path.pop_if(|&mut last| {
            let page = &self.pages[last as usize];
            part > 0 && (page.users > 0 || page.tokens.len() > part)
        });
        for &page in &path {
            let page = &mut self.pages[page as usize];
            if page.users == 0 {
                self.idle.remove(&page.released);
            }
            page.users += 1;
        }
        let copy = source.map(|from| {
            let tokens = self.pages[from as usize].tokens[..part].to_vec();
            let to = self.allocate(path.last().copied()).expect("the caller made sure of room");
            self.pages[to as usize].tokens = tokens;
            path.push(to);
            PageCopy { from, to }
        });
        (path, copy.filter(|copy| copy.from != copy.to))
    }

    /// Adds pages to a sequence until they take `positions`. False if there is no room.
    pub fn extend(&mut self, path: &mut Vec<u32>, positions: usize) -> bool {
        while path.len() * PAGE_POSITIONS < positions {
            let Some(page) = self.allocate(path.last().copied()) else { return false };
            path.push(page);
        }
        self.most_in_use = self.most_in_use.max(self.in_use());
        true
    }

    /// Notes that the back end has computed `tokens`, from position `start` on.
    pub fn record(&mut self, path: &[u32], start: usize, tokens: &[u32]) {
        for (position, &token) in (start..).zip(tokens) {
            let page = &mut self.pages[path[position / PAGE_POSITIONS] as usize];
            debug_assert_eq!(page.tokens.len(), position % PAGE_POSITIONS);
            page.tokens.push(token);
        }
    }

    /// Ends a sequence. What it computed stays to be found.
    pub fn release(&mut self, path: Vec<u32>) {
        for number in path.into_iter().rev() {
            let page = &mut self.pages[number as usize];
            page.users -= 1;
            if page.tokens.is_empty() {
                self.detach(number);
                self.free.push(number);
            } else if page.users == 0 {
                self.clock += 1;
                page.released = self.clock;
                self.idle.insert(self.clock, number);
            }
        }
    }

    fn allocate(&mut self, parent: Option<u32>) -> Option<u32> {
        let worth_keeping = 2 * self.most_in_use.max(self.in_use()) + SPARE_PAGES;
        let number = if let Some(number) = self.free.pop() {
            number
        } else if self.pages.len() < worth_keeping.min(self.limit) {
            self.pages.push(Page::default());
            self.pages.len() as u32 - 1
        } else {
            let (_, oldest) = self.idle.pop_first()?;
            self.detach(oldest);
            oldest
        };
        self.pages[number as usize] = Page { parent, users: 1, ..Page::default() };
        self.children(parent).push(number);
        Some(number)
    }

    fn detach(&mut self, leaf: u32) {
        debug_assert!(self.pages[leaf as usize].children.is_empty());
        self.children(self.pages[leaf as usize].parent).retain(|&child| child != leaf);
    }

    fn children(&mut self, parent: Option<u32>) -> &mut Vec<u32> {
        match parent {
            Some(parent) => &mut self.pages[parent as usize].children,
            None => &mut self.roots,
        }
    }
}
