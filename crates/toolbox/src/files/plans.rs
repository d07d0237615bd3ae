//! `create_task_plan` and `task_status`: a caller's checklists.

use ac_config::Format;
use ac_os::blocking;
use ac_protocol::Fault;
use ac_verb::{Context, Idempotency, Verb, invalid, parse, tool};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::caller_file::{CallerFile, new_id, no_such};

const FILE: &str = "plans.json";
const FORMAT: Format = Format { version: 1, oldest_reader: 1 };
/// Together, these three limits keep the file at a few megabytes.
const MAX_PLANS: usize = 50;
const MAX_STEPS: usize = 100;
/// For the goal and the steps together.
const MAX_PLAN_BYTES: usize = 32 << 10;

pub fn verbs() -> Vec<Verb> {
    let create = |context, input| blocking(move || create(&context, input));
    let status = |context, input| blocking(move || status(&context, input));
    vec![
        tool("planning", "create_task_plan", Idempotency::Recorded, create).allow_read_only().about(
            "Keeps a checklist of up to 100 steps and 32 KiB, and gives its id for `task_status`. \
             Your newest 50 plans are kept.",
        ),
        tool("planning", "task_status", Idempotency::Recorded, status)
            .safe_when(|body| parse::<StatusInput>(body).is_ok_and(|it| it.done_steps.is_empty()))
            .allow_read_only()
            .about("Shows one of your plans, after marking any `done_steps` as done."),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct CreateInput {
    goal: String,
    steps: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct StatusInput {
    /// What `create_task_plan` gave.
    id: String,
    /// The numbers of the steps to mark, from 1.
    #[serde(default)]
    done_steps: Vec<usize>,
}

#[derive(Serialize, JsonSchema)]
struct PlanStatus {
    /// The goal, and a numbered line for each step.
    text: String,
    id: String,
    done: usize,
    steps: usize,
    /// The older plans that made room.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    dropped: Vec<String>,
}

#[derive(Default, Serialize, Deserialize)]
struct Plans {
    /// Oldest first.
    plans: Vec<TaskPlan>,
}

#[derive(Serialize, Deserialize)]
struct TaskPlan {
    id: String,
    goal: String,
    steps: Vec<Step>,
}

#[derive(Serialize, Deserialize)]
struct Step {
    text: String,
    done: bool,
}

fn create(
    context: &Context,
    CreateInput { goal, steps }: CreateInput,
) -> Result<PlanStatus, Fault> {
    let bytes: usize = steps.iter().chain([&goal]).map(String::len).sum();
    if !(1..=MAX_STEPS).contains(&steps.len()) || bytes > MAX_PLAN_BYTES {
        let limits = format!("1 to {MAX_STEPS} steps, and at most {MAX_PLAN_BYTES} bytes");
        return Err(invalid(format!("a plan has {limits}")));
    }
    let steps = steps.into_iter().map(|text| Step { text, done: false }).collect();
    let plan = TaskPlan { id: new_id("plan"), goal, steps };
    let progress = plan.progress();
    let mut file = CallerFile::<Plans>::open(context, FILE, FORMAT)?;
    let plans = &mut file.content.plans;
    plans.push(plan);
    let dropped = plans.drain(..plans.len().saturating_sub(MAX_PLANS)).map(|it| it.id).collect();
    file.save()?;
    Ok(PlanStatus { dropped, ..progress })
}

fn status(context: &Context, input: StatusInput) -> Result<PlanStatus, Fault> {
    let mut file = CallerFile::<Plans>::open(context, FILE, FORMAT)?;
    let plans = &mut file.content.plans;
    let Some(plan) = plans.iter_mut().find(|plan| plan.id == input.id) else {
        return Err(no_such("plan", plans.iter().map(|plan| plan.id.as_str())));
    };
    let count = plan.steps.len();
    for number in &input.done_steps {
        let step = number.checked_sub(1).and_then(|at| plan.steps.get_mut(at));
        let absent = || invalid(format!("there is no step {number}: they go from 1 to {count}"));
        step.ok_or_else(absent)?.done = true;
    }
    let progress = plan.progress();
    if !input.done_steps.is_empty() {
        file.save()?;
    }
    Ok(progress)
}

impl TaskPlan {
    fn progress(&self) -> PlanStatus {
        let lines = self.steps.iter().zip(1..).map(|(Step { text, done }, number)| {
            format!("{number}. [{}] {text}\n", if *done { 'x' } else { ' ' })
        });
        PlanStatus {
            text: format!("{}\n{}", self.goal, lines.collect::<String>()),
            id: self.id.clone(),
            done: self.steps.iter().filter(|step| step.done).count(),
            steps: self.steps.len(),
            dropped: Vec::new(),
        }
    }
}
