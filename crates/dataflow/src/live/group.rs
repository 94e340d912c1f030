//! The queries that share one template: a task that keeps a run going, and starts another after a gap.
//!
//! Only the task steps the run, so a subscriber that gives up leaves no step half done. Others leave word in its inbox.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use keyfold_log::Position;
use keyfold_rows::Filter;
use keyfold_runtime::{Budget, CancelToken, Next, Pool, Queue, Step, Task, drop_on_pool};
use keyfold_table::{Error, ErrorKind, LiveTable, Result, catch_panic};
use keyfold_view::OrderTerm;
use parking_lot::Mutex;

use super::context::PlanContext;
use super::result::ResultCommit;
use super::run::{QueryClock, Run};
use crate::operator::MemberId;
use crate::template::Template;

/// A group ends once so many runs in a row have ended before they had loaded all its members.
const MOST_RESTARTS: usize = 5;
/// Members are loaded and retracted for about this long at a time, and the others get their changes in between.
const MEMBER_SLICE: Duration = Duration::from_millis(10);
const TICK: Duration = Duration::from_secs(1);

/// A query, as its group sees it.
pub(super) trait Member: Send + Sync {
    /// How many times it has been asked to be brought up to date.
    fn requests(&self) -> u64;

    /// `met` has its count of requests from before this step, if the step was asked for, and the order of its rows.
    fn publish(&self, commit: ResultCommit, met: Option<(u64, &[OrderTerm])>);

    /// Returns true if it needs another tick though the position stays.
    fn tick(&self, position: &Position) -> bool;

    /// Its group has ended, with an error or else because the plan is outdated.
    fn orphan(self: Arc<Self>, error: Option<Error>);
}

/// What the members hold. Dropping it stops the task, even in a step.
pub(super) struct Group {
    task: Arc<GroupTask>,
    _registration: Box<dyn Send + Sync>,
}

/// A member's place in a group. Dropping it leaves.
pub(super) struct Membership {
    group: Arc<Group>,
    id: MemberId,
}

struct GroupTask {
    template: Template,
    /// Both are `None` once it has ended.
    inbox: Mutex<Option<Inbox>>,
    worker: Mutex<Option<Worker>>,
    task: Task,
    cancel: CancelToken,
}

#[derive(Default)]
struct Inbox {
    last_id: MemberId,
    joining: Vec<(MemberId, Enrolled)>,
    leaving: Vec<MemberId>,
    /// The members that have a new subscriber.
    asking: Vec<MemberId>,
}

struct Enrolled {
    member: Weak<dyn Member>,
    filters: Arc<[Filter]>,
}

struct Worker {
    tables: BTreeMap<String, LiveTable>,
    context: Box<dyn PlanContext>,
    shows_order: bool,
    budget: Budget,
    members: HashMap<MemberId, Enrolled>,
    /// The members that the run has yet to load or, if they have left, to retract.
    unsettled: VecDeque<MemberId>,
    /// The members that have asked to be brought up to date, each with its count of requests.
    asking: HashMap<MemberId, u64>,
    run: Option<Run>,
    /// How many runs have ended since one last had all its members.
    restarts: usize,
    /// That of the last run.
    clock: QueryClock,
    /// See [`PlannedQuery::epoch`](super::PlannedQuery::epoch).
    epoch: u64,
    position: Position,
    ticked: Instant,
    needs_tick: bool,
}

/// What a group is made of, beside its template.
pub(super) struct GroupParts<'a> {
    pub(super) epoch: u64,
    pub(super) tables: BTreeMap<String, LiveTable>,
    pub(super) context: Box<dyn PlanContext>,
    pub(super) shows_order: bool,
    pub(super) budget: &'a Budget,
    /// It is dropped with the group.
    pub(super) registration: Box<dyn Send + Sync>,
}

impl Group {
    /// A group, and the place there of its first `member`.
    pub(super) fn start(template: Template, parts: GroupParts<'_>, member: Weak<dyn Member>) -> Membership {
        let GroupParts { epoch, tables, mut context, shows_order, budget, registration } = parts;
        let first = (0, Enrolled { member, filters: Arc::clone(&template.filters) });
        let task = Arc::new_cyclic(|this: &Weak<GroupTask>| GroupTask {
            template,
            inbox: Mutex::new(Some(Inbox { joining: vec![first], ..Inbox::default() })),
            worker: Mutex::new(None),
            task: Task::new(&Queue::new(Pool::dataflows()), this.clone()),
            cancel: CancelToken::new(),
        });
        // Whatever this wakes must find the worker.
        let mut worker = task.worker.lock();
        context.set_waker(task.task.waker());
        *worker = Some(Worker {
            tables,
            context,
            shows_order,
            budget: budget.clone(),
            members: HashMap::default(),
            unsettled: VecDeque::new(),
            asking: HashMap::default(),
            run: None,
            restarts: 0,
            clock: QueryClock::new(),
            epoch,
            position: Position::default(),
            ticked: Instant::now(),
            needs_tick: false,
        });
        drop(worker);
        task.task.wake();
        Membership { group: Arc::new(Self { task, _registration: registration }), id: 0 }
    }

    pub(super) fn template(&self) -> &Template {
        &self.task.template
    }

    /// Adds a member to a group whose template is shared, unless that has ended.
    pub(super) fn join(
        self: &Arc<Self>,
        member: Weak<dyn Member>,
        filters: Arc<[Filter]>,
    ) -> Option<Membership> {
        let id = self.post(|inbox| {
            inbox.last_id += 1;
            inbox.joining.push((inbox.last_id, Enrolled { member, filters }));
            inbox.last_id
        })?;
        Some(Membership { group: Arc::clone(self), id })
    }

    fn post<T>(&self, write: impl FnOnce(&mut Inbox) -> T) -> Option<T> {
        let written = self.task.inbox.lock().as_mut().map(write);
        self.task.task.wake();
        written
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.task.cancel.cancel();
        drop_on_pool(Arc::clone(&self.task));
    }
}

impl Membership {
    pub(super) fn group(&self) -> &Arc<Group> {
        &self.group
    }

    /// Asks for a commit that holds all that the tables have published.
    pub(super) fn ask(&self) {
        self.group.post(|inbox| inbox.asking.push(self.id));
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        if self.group.template().is_shared() {
            self.group.post(|inbox| inbox.leaving.push(self.id));
        }
    }
}

impl Step for GroupTask {
    fn step(&self) -> Next {
        let mut slot = self.worker.lock();
        let mail = self
            .inbox
            .lock()
            .as_mut()
            .map(|inbox| std::mem::replace(inbox, Inbox { last_id: inbox.last_id, ..Inbox::default() }));
        let Some((worker, mail)) = slot.as_mut().zip(mail) else { return Next::Done };
        let error = match self.cancel.run(|| catch_panic("the live query", || worker.step(self, mail))) {
            Ok(Some(next)) => return next,
            outcome => outcome.err(),
        };
        // Whoever hears of the end finds the memory free.
        let members = slot.take().map(|worker| worker.members).unwrap_or_default();
        let joining = self.inbox.lock().take().unwrap_or_default().joining;
        let orphans =
            members.into_iter().chain(joining).filter_map(|(_, enrolled)| enrolled.member.upgrade());
        orphans.for_each(|member| member.orphan(error.clone()));
        Next::Done
    }
}

impl Worker {
    /// `None` if the plan is outdated.
    fn step(&mut self, group: &GroupTask, mail: Inbox) -> Result<Option<Next>> {
        let Inbox { joining, leaving, mut asking, .. } = mail;
        asking.extend(joining.iter().map(|&(id, _)| id));
        self.unsettled.extend(joining.iter().map(|&(id, _)| id).chain(leaving.iter().copied()));
        self.members.extend(joining);
        for id in asking {
            self.asking.extend(self.member(id).map(|member| (id, member.requests())));
        }
        for id in leaving {
            self.members.remove(&id);
            self.asking.remove(&id);
        }
        loop {
            let advanced = self.advance(group);
            // This comes after the step, whose rows may be ones that only a new declaration allows.
            if self.context.is_outdated()? {
                return Ok(None);
            }
            match advanced {
                Ok(true) => break,
                Ok(false) if self.restarts >= MOST_RESTARTS => return Err(too_slow()),
                Ok(false) => {}
                // A table rebuilds a damaged checkpoint as it catches up.
                Err(error) if error.kind() == ErrorKind::Damaged && self.restarts < MOST_RESTARTS => {
                    self.tables.values().try_for_each(LiveTable::catch_up)?;
                }
                Err(error) => return Err(error),
            }
            self.restarts += 1;
            self.run.take().into_iter().for_each(|run| self.clock = run.clock);
        }
        if self.unsettled.is_empty() {
            self.restarts = 0;
        }
        self.publish().map(Some)
    }

    /// Returns false if a journal has a gap.
    fn advance(&mut self, group: &GroupTask) -> Result<bool> {
        let run = match &mut self.run {
            Some(run) => run,
            none => {
                self.unsettled = self.members.keys().copied().collect();
                let (clock, waker) = (self.clock.clone(), &group.task.waker());
                none.insert(Run::new(
                    &group.template,
                    &self.tables,
                    self.shows_order,
                    clock,
                    &self.budget,
                    waker,
                )?)
            }
        };
        let start = Instant::now();
        while let Some(id) = self.unsettled.pop_front_if(|_| start.elapsed() < MEMBER_SLICE) {
            match self.members.get(&id) {
                Some(Enrolled { filters, .. }) => run.add_member(id, Arc::clone(filters))?,
                None => run.remove_member(id)?,
            }
        }
        run.advance(&mut *self.context, !self.asking.is_empty())
    }

    fn publish(&mut self) -> Result<Next> {
        let Some(run) = &mut self.run else { return Ok(Next::Again) };
        self.asking.keys().for_each(|&id| run.touch(id));
        run.inherit_errors(self.context.errors());
        let position = run.position(self.epoch);
        let commits = run.commit(&position)?;
        self.needs_tick |= !commits.is_empty() || position != self.position;
        self.position = position;
        for (id, commit) in commits {
            let met = self.asking.remove(&id).map(|count| (count, &run.shape.field_order[..]));
            if let Some(member) = self.members.get(&id).and_then(|enrolled| enrolled.member.upgrade()) {
                member.publish(commit, met);
            }
        }
        if self.needs_tick && self.ticked.elapsed() >= TICK {
            let loaded = self.members.iter().filter(|(id, _)| run.has_member(**id));
            let members = loaded.filter_map(|(_, enrolled)| enrolled.member.upgrade());
            self.needs_tick = members.filter(|member| member.tick(&self.position)).count() > 0;
            self.ticked = Instant::now();
        }
        if run.has_news() || !self.unsettled.is_empty() {
            return Ok(Next::Again);
        }
        // An idle query has no timer.
        let alarm = run.next_tick().into_iter().chain(self.needs_tick.then(|| self.ticked + TICK)).min();
        Ok(alarm.map_or(Next::WhenWoken, Next::At))
    }

    fn member(&self, id: MemberId) -> Option<Arc<dyn Member>> {
        self.members.get(&id)?.member.upgrade()
    }
}

fn too_slow() -> Error {
    let message =
        "the live query cannot keep up: time after time, its tables changed too much while it read them";
    Error::new(ErrorKind::TooSlow, message)
}
