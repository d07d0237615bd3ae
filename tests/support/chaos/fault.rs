use fastrand::Rng;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    CutLink,
    StallLink,
    /// The machine gets a request and its answer never arrives, so the console must resend it.
    LoseAnswer,
    RepeatRequest,
    KillAgent,
    KillConsole,
    KillBoth,
    KillSupervisor,
    Upgrade,
    FillAgentDisk,
    FillConsoleDisk,
}

/// Faults in a random order, in which no kind can stay away for long.
pub struct FaultQueue {
    kinds: Vec<Fault>,
    weight: Vec<Fault>,
}

impl Fault {
    /// Those that need no mount, and no copies of a debug build's large binary.
    pub const LIGHT: [Self; 8] = [
        Self::CutLink,
        Self::StallLink,
        Self::LoseAnswer,
        Self::RepeatRequest,
        Self::KillAgent,
        Self::KillConsole,
        Self::KillBoth,
        Self::KillSupervisor,
    ];
    pub const HEAVY: [Self; 3] = [Self::Upgrade, Self::FillAgentDisk, Self::FillConsoleDisk];

    fn weight(self) -> usize {
        match self {
            Self::KillAgent | Self::KillConsole => 6,
            Self::CutLink | Self::LoseAnswer | Self::KillBoth => 4,
            Self::StallLink | Self::RepeatRequest => 3,
            Self::KillSupervisor | Self::FillAgentDisk | Self::FillConsoleDisk => 2,
            Self::Upgrade => 1,
        }
    }
}

impl FaultQueue {
    pub fn of(kinds: &[Fault]) -> Self {
        Self { kinds: kinds.into(), weight: Vec::new() }
    }

    pub fn draw(&mut self, random: &mut Rng) -> Fault {
        if self.weight.is_empty() {
            self.weight = self.kinds.iter().flat_map(|&kind| vec![kind; kind.weight()]).collect();
        }
        self.weight.swap_remove(random.usize(..self.weight.len()))
    }
}
