//! `skills.bind`: bringing every home of a pairing in line with the console's bindings.

use std::collections::HashSet;

use ac_protocol::{ErrorCode, Fault, Id, agents::Bindings};
use schemars::JsonSchema;
use serde::Serialize;

use super::{
    home::{Home, MAX_HOMES},
    order::{LeftOut, Order, Surroundings},
    projection::Projections,
    skills::Found,
};
use crate::{
    journal::{PairingKey, blocking},
    verbs::{Context, invalid},
};

#[derive(Serialize, JsonSchema)]
pub struct Bound {
    /// Each agent that was named.
    agents: Vec<Agent>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Agent {
    name: Id,
    /// The names of the skills that it now has.
    linked: Vec<String>,
    /// Those that it lacks, and why.
    left_out: Vec<LeftOut>,
}

pub async fn bind(context: Context, mut bindings: Bindings) -> Result<Bound, Fault> {
    let mut names = HashSet::new();
    if !bindings.agents.iter().all(|agent| names.insert(agent.name.clone())) {
        return Err(invalid("an agent is named twice"));
    } else if bindings.agents.iter().filter(|it| !it.skills.is_empty()).count() > MAX_HOMES {
        return Err(invalid(format!("at most {MAX_HOMES} agents can have skills")));
    }
    let mut orders = Vec::new();
    for agent in bindings.agents.drain(..) {
        orders.push(Order::new(&context, agent).await?);
    }
    let pairing = context.scope.pairing.clone().unwrap_or_else(PairingKey::local);
    blocking(move || {
        let now = Surroundings::new(&context.config, context.standing.folders());
        // One home's failure must not leave the others as they were.
        let (mut agents, mut results) = (Vec::new(), Vec::new());
        for home in Home::all_of(&context.state, &pairing) {
            results.extend((!names.contains(&home.name)).then(|| project(&home, &[])));
        }
        for order in orders {
            let ((found, left_out), name) = (order.find_skills(&now), order.agent.name);
            results.push(project(&Home::of(&context.state, &pairing, &name), &found));
            let linked = found.into_iter().map(|skill| skill.name).collect();
            agents.push(Agent { name, linked, left_out });
        }
        results.into_iter().collect::<Result<(), _>>().map(|()| Bound { agents })
    })
    .await
}

fn project(home: &Home, skills: &[Found]) -> Result<(), Fault> {
    if skills.is_empty() && !home.exists() {
        return Ok(());
    }
    home.establish()?;
    Projections::open(home).and_then(|it| it.switch(skills)).map_err(|error| {
        let message = format!("{} keeps its earlier skills: {}", home.name, error.kind());
        Fault::new(ErrorCode::Failed, message)
    })
}
