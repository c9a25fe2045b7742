//! Which experts each row goes to, and the rows gathered by expert.

use std::ops::Range;

use super::tile::MAX_ROWS;

/// One row's visit to one expert.
#[derive(Clone, Copy)]
pub struct Route {
    pub row: usize,
    /// Its place among the routes of all rows, which is its row of the hidden buffer.
    pub index: usize,
    pub expert: usize,
    pub weight: f32,
}

/// Routes to one expert, few enough for one pass over its weights.
pub struct Group {
    pub expert: usize,
    pub routes: Range<usize>,
}

#[derive(Default)]
pub struct Routes {
    /// Ordered by expert.
    pub routes: Vec<Route>,
    pub groups: Vec<Group>,
    /// By [`Route::index`]: the route's group, and its place in that.
    pub places: Vec<(usize, usize)>,
}

impl Routes {
    /// Sends each row to the only expert.
    pub fn direct(&mut self, rows: usize) {
        self.routes.clear();
        self.routes.extend((0..rows).map(|row| Route { row, index: row, expert: 0, weight: 1.0 }));
        self.gather();
    }

    /// Sends each row to the `active` experts that score highest. A score that is not a number
    /// makes every weight of its row one too.
    pub fn choose<'a>(&mut self, scores: impl Iterator<Item = &'a [f32]>, active: usize) {
        self.routes.clear();
        let mut best = Vec::with_capacity(active + 1);
        for (row, scores) in scores.enumerate() {
            best.clear();
            for (expert, score) in scores.iter().enumerate() {
                let rank =
                    best.len() - best.iter().rev().take_while(|&&b| scores[b] < *score).count();
                if rank < active {
                    best.insert(rank, expert);
                    best.truncate(active);
                }
            }
            let damaged = scores.iter().any(|score| score.is_nan());
            let top = if damaged { f32::NAN } else { scores[best[0]] };
            let first = self.routes.len();
            self.routes.extend(best.iter().zip(first..).map(|(&expert, index)| Route {
                row,
                index,
                expert,
                weight: (scores[expert] - top).exp(),
            }));
            let total: f32 = self.routes[first..].iter().map(|route| route.weight).sum();
            self.routes[first..].iter_mut().for_each(|route| route.weight /= total);
        }
        self.gather();
    }

    fn gather(&mut self) {
        self.routes.sort_by_key(|route| route.expert);
        self.groups.clear();
        self.places.resize(self.routes.len(), (0, 0));
        let mut first = 0;
        for visitors in self.routes.chunk_by(|a, b| a.expert == b.expert) {
            for group in visitors.chunks(MAX_ROWS) {
                for (place, route) in group.iter().enumerate() {
                    self.places[route.index] = (self.groups.len(), place);
                }
                let routes = first..first + group.len();
                first = routes.end;
                self.groups.push(Group { expert: group[0].expert, routes });
            }
        }
    }
}
