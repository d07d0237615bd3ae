use ac_console_api::{
    JobView,
    record::{self, Record},
};
use ac_protocol::job::{Event, Job};
use bytes::BytesMut;

use super::Console;

/// A job and its events so far, as a console keeps them.
pub struct StoredLog {
    pub job: Job,
    events: Vec<Record>,
}

impl StoredLog {
    #[track_caller]
    pub fn of(console: &Console, id: &str) -> Self {
        let reply = console.operator().get(&format!("jobs/{id}/events?follow=false"));
        let mut bytes = BytesMut::from(&reply.body[..]);
        let (views, events): (Vec<_>, _) =
            std::iter::from_fn(|| Record::take(&mut bytes)).partition(|it| it.is(record::JOB));
        let view: JobView = serde_json::from_slice(&views.last().unwrap().data).unwrap();
        Self { job: view.job, events }
    }

    pub fn each(&self, kind: &str) -> impl Iterator<Item = &[u8]> {
        self.events.iter().filter(move |it| it.is(kind)).map(|it| &*it.data)
    }

    pub fn joined(&self, kind: &str) -> Vec<u8> {
        self.each(kind).collect::<Vec<_>>().concat()
    }

    pub fn gaps(&self) -> usize {
        self.each(Event::GAP).count()
    }

    pub fn ends_with_a_gap(&self) -> bool {
        self.events.last().is_some_and(|it| it.is(Event::GAP))
    }

    /// Whether the standard output is `whole`, but for parts whose place a gap marks.
    pub fn is_stdout_but_for_gaps(&self, whole: &[u8]) -> bool {
        let stretches: Vec<_> = self.events.split(|it| it.is(Event::GAP)).collect();
        let mut rest = whole;
        for (number, stretch) in stretches.iter().enumerate() {
            let data = stretch.iter().filter(|it| it.is(Event::STDOUT)).map(|it| &*it.data);
            let data = data.collect::<Vec<_>>().concat();
            let at = match number {
                0 => rest.starts_with(&data).then_some(0),
                _ if number + 1 == stretches.len() => {
                    rest.ends_with(&data).then(|| rest.len() - data.len())
                }
                _ => memchr::memmem::find(rest, &data),
            };
            let Some(at) = at else { return false };
            rest = &rest[at + data.len()..];
        }
        rest.is_empty()
    }
}
