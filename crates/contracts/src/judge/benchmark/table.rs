//! The results of races.

use serde::Serialize;

/// Races of one kind.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Table {
    /// What was raced.
    pub title: String,
    /// That of each entry's `value`.
    pub unit: &'static str,
    /// Each case.
    pub races: Vec<Race>,
    /// Each of our entries against each of the others, for each group of races.
    pub means: Vec<Mean>,
}

/// Contenders at one job.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Race {
    /// What sets it apart within its group.
    pub case: String,
    /// The races that are averaged together.
    pub group: String,
    /// The peers come first.
    pub entries: Vec<Entry>,
}

/// Whose an entry is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// A kernel in the registry, or our command.
    Ours,
    /// llama.cpp or its fork.
    Peer,
    /// A yardstick, such as the time that memory needs for the job's bytes.
    Limit,
}

/// One contender's result. What was not measured is `None`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Entry {
    /// Who it is.
    pub name: String,
    /// Whose it is.
    pub role: Role,
    /// Its time.
    pub seconds: f64,
    /// That time or its speed, in the table's unit.
    pub value: f64,
    /// Its [typical error](crate::judge::Errors::typical).
    pub error: Option<f64>,
    /// Whether its result is the first peer's.
    pub same_bytes: Option<bool>,
    /// The most memory that its process held.
    pub peak_bytes: Option<u64>,
}

/// How one of our entries fared against another over a group of races.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Mean {
    /// The races.
    pub group: String,
    /// Our entry.
    pub name: String,
    /// The peer or the limit.
    pub against: String,
    /// How many times as fast ours was: the geometric mean and the lowest.
    pub speed: (f64, f64),
    /// Our error as a multiple of the other's: the geometric mean and the highest.
    pub error: Option<(f64, f64)>,
}

impl Entry {
    pub(super) fn new(name: &str, role: Role, seconds: f64) -> Self {
        Self {
            name: name.into(),
            role,
            seconds,
            value: seconds,
            error: None,
            same_bytes: None,
            peak_bytes: None,
        }
    }
}

impl Race {
    /// With `work` in the table's unit times seconds, the values are speeds.
    pub(super) fn new(
        case: impl ToString,
        group: impl ToString,
        work: Option<f64>,
        mut entries: Vec<Entry>,
    ) -> Self {
        entries
            .iter_mut()
            .for_each(|entry| entry.value = work.map_or(entry.value, |work| work / entry.seconds));
        Self { case: case.to_string(), group: group.to_string(), entries }
    }
}

impl Table {
    pub(super) fn new(title: impl ToString, unit: &'static str, races: Vec<Race>) -> Self {
        let mut duels = Vec::<([&str; 3], Vec<(&Entry, &Entry)>)>::new();
        for race in &races {
            let (ours, others): (Vec<_>, Vec<_>) =
                race.entries.iter().partition(|entry| entry.role == Role::Ours);
            for duel in ours.iter().flat_map(|&ours| others.iter().map(move |&other| (ours, other))) {
                let names = [&race.group[..], &duel.0.name, &duel.1.name];
                match duels.iter_mut().find(|known| known.0 == names) {
                    Some(known) => known.1.push(duel),
                    None => duels.push((names, vec![duel])),
                }
            }
        }
        let mean = |([group, name, against], duels): ([&str; 3], Vec<(&Entry, &Entry)>)| {
            let errors = duels.iter().filter_map(|(ours, other)| {
                Some(ours.error? / other.error?).filter(|ratio| ratio.is_normal())
            });
            let speed = spread(duels.iter().map(|(ours, other)| other.seconds / ours.seconds), f64::min)?;
            Some(Mean {
                group: group.into(),
                name: name.into(),
                against: against.into(),
                speed,
                error: spread(errors, f64::max),
            })
        };
        let means = duels.into_iter().filter_map(mean).collect();
        Self { title: title.to_string(), unit, races, means }
    }
}

/// The geometric mean, and an extreme.
pub(super) fn spread(
    ratios: impl Iterator<Item = f64> + Clone,
    extreme: fn(f64, f64) -> f64,
) -> Option<(f64, f64)> {
    let logarithms: f64 = ratios.clone().map(f64::ln).sum();
    Some(((logarithms / ratios.clone().count() as f64).exp(), ratios.reduce(extreme)?))
}
