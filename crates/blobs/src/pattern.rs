//! Patterns that choose files, matched a name at a time so that no folder is searched in vain.

use ac_protocol::{ErrorCode, Fault, inputs::clean_path};
use globset::{GlobBuilder, GlobSet};

/// A glob from the top of a folder. One that matches a folder takes everything in it.
#[derive(Debug, Clone)]
pub struct Pattern {
    pub text: String,
    steps: Vec<Step>,
}

#[derive(Debug, Clone)]
enum Step {
    /// `**`
    AnyFolders,
    /// A name matches as it is written too, so that `[id].js` needs no escaping.
    Name { text: String, glob: GlobSet },
}

impl Pattern {
    pub fn parse(text: &str) -> Result<Self, Fault> {
        // Unlike a single matcher, a set does not panic at a glob that is nested too deeply.
        let compile =
            |name: &str| GlobSet::new([GlobBuilder::new(name).backslash_escape(true).build()?]);
        let step = |name: &str| match compile(name) {
            _ if name == "**" => Ok(Step::AnyFolders),
            Ok(glob) => Ok(Step::Name { text: name.into(), glob }),
            Err(error) => {
                let message = format!("{text:?} is not a pattern: {}", error.kind());
                Err(Fault::new(ErrorCode::Invalid, message).with("field", "artifacts"))
            }
        };
        let path = clean_path(text)?;
        let steps = path.iter().flat_map(|path| path.split('/')).map(step);
        Ok(Self { text: text.into(), steps: steps.collect::<Result<_, _>>()? })
    }

    pub fn everything() -> Self {
        Self { text: ".".into(), steps: Vec::new() }
    }

    /// How many steps may have been taken after a name, if `taken` were before it.
    pub(crate) fn after(&self, taken: usize, name: &str) -> Vec<usize> {
        match self.steps.get(taken) {
            None => vec![taken],
            Some(Step::AnyFolders) => [vec![taken], self.after(taken + 1, name)].concat(),
            Some(Step::Name { text, glob }) if text == name || glob.is_match(name) => {
                vec![taken + 1]
            }
            Some(Step::Name { .. }) => Vec::new(),
        }
    }

    pub(crate) fn is_complete(&self, taken: usize) -> bool {
        taken == self.steps.len()
    }
}
