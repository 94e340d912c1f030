//! Finds for a new query one that is identical, or a group that it can join.

use std::sync::{Arc, Weak};

use keyfold_runtime::{Budget, Registration, Registry};
use keyfold_table::{Result, Token};

use super::context::PlannedQuery;
use super::group::{Group, GroupParts, Member, Membership};
use super::query::{LiveQuery, Watched};
use crate::template::{Template, filters_of, shape_of, small_scans};

/// What a query takes with no rows, beside its operators, and for each byte of its text and parameters.
const QUERY_BYTES: usize = 4 << 10;
const BYTES_PER_BYTE: usize = 8;

/// Starts live queries. One holds no thread while its tables are idle, and ends with its last subscription.
pub struct LiveQueries {
    queries: Registry<Arc<[u8]>, LiveQuery>,
    /// For each statement and shape of plan, the group that the next query should try.
    groups: Registry<Arc<[u8]>, Group>,
    budget: Budget,
}

impl LiveQueries {
    /// Queries whose state spills to temporary files as `budget` fills.
    pub fn new(budget: &Budget) -> Arc<Self> {
        let (queries, groups) = Default::default();
        Arc::new(Self { queries, groups, budget: budget.clone() })
    }

    /// Subscribes to `planned`, and returns once its result holds all that the tables had published before. `plan_again`
    /// is called when that plan is outdated, and must give the same columns.
    ///
    /// Queries whose `statement` and `parameters` are the same share a result. Those with the same `statement` may share
    /// operators. If it `shows_order`, the values that rows are ordered by and that are not columns follow those, as
    /// `_order_1` and so on.
    pub fn watch(
        self: &Arc<Self>,
        [statement, parameters]: [&[u8]; 2],
        shows_order: bool,
        planned: PlannedQuery,
        plan_again: impl Fn() -> Result<PlannedQuery> + Send + Sync + 'static,
    ) -> Result<Watched> {
        let statement =
            Arc::<[u8]>::from([&statement.len().to_le_bytes(), statement, &[shows_order.into()]].concat());
        let identity = Arc::<[u8]>::from([&statement, parameters].concat());
        // If this is the last handle, dropping it takes the lock, so it outlives the guard.
        let known;
        let mut queries = self.queries.lock();
        known = queries.get(&identity).and_then(Weak::upgrade);
        if let Some(query) = known.as_ref().filter(|query| !query.has_ended()) {
            drop((queries, planned));
            return query.subscribe();
        }
        let mut fixed = self.budget.live_reservation();
        fixed.try_resize(QUERY_BYTES + identity.len() * BYTES_PER_BYTE, "the live query")?;
        let (this, kind) = (Arc::clone(self), Arc::clone(&statement));
        let regroup = Box::new(move |member| this.find_group(&kind, shows_order, plan_again()?, member));
        let registration = Box::new(Registration(Arc::clone(&self.queries), Arc::clone(&identity)));
        let query = LiveQuery::new(Token::scope_of(&identity), regroup, fixed, registration);
        queries.insert(identity, Arc::downgrade(&query));
        drop(queries);
        // Others may be waiting for it by now, so this caller's patience must not end it.
        keyfold_runtime::uncancelled(|| {
            query.enter_group(|member| self.find_group(&statement, shows_order, planned, member))
        });
        query.subscribe()
    }

    /// The first query of its kind runs alone. The second shows which filters differ, and starts a group for the rest.
    fn find_group(
        &self,
        statement: &[u8],
        shows_order: bool,
        planned: PlannedQuery,
        member: Weak<dyn Member>,
    ) -> Result<Membership> {
        let PlannedQuery { plan, tables, epoch, assumptions, context } = planned;
        let key = Arc::<[u8]>::from([statement, shape_of(&plan).as_bytes(), &assumptions].concat());
        let (filters, is_small) = (filters_of(&plan), small_scans(&plan)?);
        let (known, membership);
        let mut groups = self.groups.lock();
        known = groups.get(&key).and_then(Weak::upgrade);
        let is_own = known.as_ref().map(|group| group.template().differences(&filters));
        let is_own =
            is_own.filter(|is_own| is_own.iter().zip(&is_small).all(|(is_own, is_small)| is_own <= is_small));
        if let Some(group) = &known
            && group.template().is_shared()
            && is_own.as_ref() == Some(&group.template().is_own)
            && let Some(membership) = group.join(member.clone(), Arc::clone(&filters))
        {
            drop(groups);
            return Ok(membership);
        }
        let template = Template::new(plan, is_own.unwrap_or_else(|| vec![false; filters.len()]));
        let is_to_be_tried =
            template.is_shared() || !known.as_ref().is_some_and(|it| it.template().is_shared());
        let registration = Box::new(Registration(Arc::clone(&self.groups), Arc::clone(&key)));
        let parts = GroupParts { epoch, tables, context, shows_order, budget: &self.budget, registration };
        membership = Group::start(template, parts, member);
        if is_to_be_tried {
            groups.insert(key, Arc::downgrade(membership.group()));
        }
        drop(groups);
        Ok(membership)
    }
}

impl std::fmt::Debug for LiveQueries {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("LiveQueries").finish_non_exhaustive()
    }
}
