//! A world in which one side loses its power during a request, again and again.

use std::{path::Path, thread, time::Duration};

use serde_json::Value;

use super::recorder::Recorder;
use crate::support::{Home, World, kill, wait_until};

/// While a sync hangs, whatever wrongly does not wait for it gets this long to be said or done.
const STALLED_SYNC_WINDOW: Duration = Duration::from_millis(40);

pub struct Harness {
    pub world: World,
    side: Side,
    library: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    /// The daemon, the supervisor and the job.
    Agent,
    Console,
}

#[derive(Debug, Clone, Copy)]
pub enum Moment {
    /// At the `crash_point` of this name.
    Step(&'static str),
    /// During the sync that follows this many, or when the work is over if there is no such sync.
    Sync(usize),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum CutVariant {
    None,
    /// Nothing that the side sent before the cut has arrived.
    NothingDelivered,
    /// The folders' entries were all saved by chance, and no more of the files' bytes.
    NamesSurvive,
}

pub struct Request {
    pub id: String,
    pub verb: &'static str,
    pub body: Value,
    /// A path of the API that answers when the work is over.
    pub end: String,
}

impl Harness {
    pub fn new(side: Side, settings: &str) -> Self {
        let world = World::with(&format!("jobs.login_environment = false\n{settings}"));
        Self { library: Recorder::build_library(&world.agent), world, side }
    }

    /// Makes a request, cuts the power, and starts again. Says whether the moment came.
    ///
    /// With [`CutVariant::NothingDelivered`], only `is_done_unheard` can tell that the agent's work is over.
    #[expect(clippy::print_stdout, reason = "the test harness shows it with a failure")]
    pub fn cut(
        &mut self,
        moment: Moment,
        variant: CutVariant,
        request: &Request,
        is_done_unheard: impl Fn(&World) -> bool,
    ) -> bool {
        println!("{}: {moment:?}, {variant:?}", request.id);
        // Once this is answered, nothing of the last request is left to reach a step.
        assert_eq!(self.world.call("jobs.list", serde_json::json!({}))["ok"], true);
        let recorder = self.start_recorded(moment);
        match (variant, self.side) {
            (CutVariant::NothingDelivered, Side::Agent) => self.world.console.relay.stall_uploads(),
            (CutVariant::NothingDelivered, Side::Console) => self.world.console.relay.stall(),
            _ => {}
        }
        let operator = self.world.console.operator();
        let (has_come, was_promised) = thread::scope(|scope| {
            let client = scope.spawn(|| {
                let is_promised = operator.submit(&request.id, request.verb, &request.body);
                if variant != CutVariant::NothingDelivered {
                    let _ = operator.send("GET", &request.end, "");
                }
                is_promised
            });
            let mut has_come = false;
            wait_until(&format!("{moment:?}"), || {
                let console = self.world.console.process.as_mut().unwrap();
                has_come = recorder.is_out() || console.has_exited();
                let is_over = client.is_finished()
                    && (variant != CutVariant::NothingDelivered
                        || self.side == Side::Console
                        || is_done_unheard(&self.world));
                has_come || is_over && matches!(moment, Moment::Sync(_))
            });
            thread::sleep(STALLED_SYNC_WINDOW);
            let mut disk_model = recorder.cut(|| self.kill());
            if variant == CutVariant::NamesSurvive {
                disk_model.sync_where(Path::is_dir);
            }
            disk_model.restore();
            self.world.console.relay.cut();
            self.start();
            (has_come, client.join().unwrap())
        });
        // A client asks again only for what it was not promised.
        assert!(
            was_promised
                || self.world.console.operator().submit(&request.id, request.verb, &request.body)
        );
        has_come
    }

    fn start_recorded(&mut self, moment: Moment) -> Recorder {
        self.kill();
        let (folder, crash_at) = match self.side {
            Side::Agent => (self.world.agent.state(), "AC_AGENT_CRASH_AT"),
            Side::Console => (self.world.console.path("data"), "AC_CONSOLE_CRASH_AT"),
        };
        let (recorder, library) = (Recorder::of(&folder), self.library.clone());
        let home = self.home();
        let usual = home.env.clone();
        home.set("LD_PRELOAD", library);
        recorder.variables().into_iter().for_each(|(name, value)| home.set(name, value));
        if let Moment::Step(step) = moment {
            home.set(crash_at, step);
        }
        self.start();
        self.home().env = usual;
        let operator = self.world.console.operator();
        wait_until("the link", || {
            self.world.agent.log().contains("connected to")
                && operator.get("machines/box").json()["online"] == true
        });
        if let Moment::Sync(number) = moment {
            recorder.fail_after(number);
        }
        recorder
    }

    fn kill(&mut self) {
        match self.side {
            Side::Agent => self.world.agent.kill(),
            Side::Console => self.world.console.kill(),
        }
        while let Some(&pid) = self.home().processes().first() {
            kill(pid);
        }
    }

    fn start(&mut self) {
        match self.side {
            Side::Agent => self.world.agent.start(),
            Side::Console => self.world.console.start(),
        }
    }

    fn home(&mut self) -> &mut Home {
        match self.side {
            Side::Agent => &mut self.world.agent.home,
            Side::Console => &mut self.world.console.home,
        }
    }
}
