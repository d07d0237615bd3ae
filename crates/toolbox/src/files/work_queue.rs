//! A tree of tasks that threads share, with results in the order that one thread would give.
//!
//! Each task has its place in that order, and threads take the earliest. So once there are enough
//! results, every task that comes after them can be dropped.

use std::{
    collections::BTreeMap,
    sync::{Condvar, Mutex, MutexGuard, PoisonError},
    time::Instant,
};

pub struct Board<Task, T> {
    pub deadline: Instant,
    max_results: usize,
    state: Mutex<State<Task, T>>,
    changed: Condvar,
}

/// A task in hand. Dropping it ends the task, so a thread that panics holds no other up.
pub struct Claim<'a, Task, T> {
    board: &'a Board<Task, T>,
    place: Place,
}

pub struct Outcome<T> {
    pub results: Vec<T>,
    pub has_more: bool,
    /// Tasks were dropped at the deadline.
    pub is_late: bool,
    pub failures: usize,
    /// By the alphabet, which no race decides.
    pub first_failure: Option<String>,
}

/// A task's number among its siblings, after those of its ancestors.
type Place = Vec<usize>;

struct State<Task, T> {
    tasks: BTreeMap<Place, Task>,
    claims: usize,
    results: BTreeMap<Place, Vec<T>>,
    count: usize,
    is_late: bool,
    failures: usize,
    first_failure: Option<String>,
}

impl<Task, T> Board<Task, T> {
    pub fn new(tasks: Vec<Task>, max_results: usize, deadline: Instant) -> Self {
        let state = State {
            tasks: placed(&[], tasks).collect(),
            claims: 0,
            results: BTreeMap::new(),
            count: 0,
            is_late: false,
            failures: 0,
            first_failure: None,
        };
        Self { deadline, max_results, state: Mutex::new(state), changed: Condvar::new() }
    }

    /// Waits for the earliest task that can still matter, and gives `None` when all is done.
    pub fn take(&self) -> Option<(Task, Claim<'_, Task, T>)> {
        let is_starved = |state: &mut State<Task, T>| state.tasks.is_empty() && state.claims > 0;
        let mut state = self.lock();
        loop {
            state =
                self.changed.wait_while(state, is_starved).unwrap_or_else(PoisonError::into_inner);
            state.is_late |= Instant::now() > self.deadline;
            let (place, task) = state.tasks.pop_first()?;
            let last = state.results.last_key_value().filter(|_| state.count > self.max_results);
            if state.is_late || last.is_some_and(|(last, _)| *last < place) {
                state.tasks.clear();
            } else {
                state.claims += 1;
                return Some((task, Claim { board: self, place }));
            }
        }
    }

    pub fn fail(&self, why: String) {
        let mut state = self.lock();
        state.failures += 1;
        state.first_failure = state.first_failure.take().into_iter().chain([why]).min();
    }

    pub fn finish(self) -> Outcome<T> {
        let State { results, count, is_late, failures, first_failure, .. } =
            self.state.into_inner().unwrap_or_else(PoisonError::into_inner);
        let results = results.into_values().flatten().take(self.max_results).collect();
        Outcome { results, has_more: count > self.max_results, is_late, failures, first_failure }
    }

    fn lock(&self) -> MutexGuard<'_, State<Task, T>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<Task, T> Claim<'_, Task, T> {
    pub fn depth(&self) -> usize {
        self.place.len()
    }

    /// Puts smaller tasks in this one's place.
    pub fn divide(self, tasks: Vec<Task>) {
        self.board.lock().tasks.extend(placed(&self.place, tasks));
    }

    /// The board keeps the earliest results, and just enough more to show that there are more.
    pub fn complete(self, results: Vec<T>) {
        let state = &mut *self.board.lock();
        state.count += results.len();
        state.results.extend((!results.is_empty()).then(|| (self.place.clone(), results)));
        while let Some(last) = state.results.last_entry()
            && state.count - last.get().len() > self.board.max_results
        {
            state.count -= last.remove().len();
        }
    }
}

impl<Task, T> Drop for Claim<'_, Task, T> {
    fn drop(&mut self) {
        self.board.lock().claims -= 1;
        self.board.changed.notify_all();
    }
}

fn placed<Task>(parent: &[usize], tasks: Vec<Task>) -> impl Iterator<Item = (Place, Task)> {
    tasks.into_iter().enumerate().map(move |(at, task)| ([parent, &[at]].concat(), task))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn results_that_come_early_give_way_to_those_placed_before_them() {
        let board = Board::new(vec!['a', 'b', 'c'], 2, Instant::now() + Duration::from_secs(600));
        let ((_, first), (_, second)) = (board.take().unwrap(), board.take().unwrap());
        second.complete(vec![2, 3, 4]);
        first.divide(vec!['x']);
        let (task, identity) = board.take().unwrap();
        identity.complete(vec![1]);
        assert!(task == 'x' && board.take().is_none());
        let outcome = board.finish();
        assert_eq!((outcome.results, outcome.has_more), (vec![1, 2], true));
    }

    #[test]
    fn nothing_starts_after_the_deadline() {
        let board = Board::<_, ()>::new(vec!['a'], 1, Instant::now() - Duration::from_millis(1));
        assert!(board.take().is_none());
        assert!(board.finish().is_late);
    }
}
