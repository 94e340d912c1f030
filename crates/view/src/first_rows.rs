//! Spares an order with a limit the scan of a whole table.
//!
//! If its terms are columns of a scan, and the keys or an index give the rows in the order of the first, then the first
//! few of those hold the result. Their keys are found here, and the plan runs as it is on them alone:
//!
//! ```text
//! Order by [total desc, _key] limit 2       the index on total gives   9 d   7 c   (7 b   7 a   3 e ...)
//!   Scan orders [total, _key]               where total = 7, keys give 7 a   7 b   (7 c)
//! ```
//!
//! So each term is read by itself: the first rows by that term, and then among those that tie with the last of them, the
//! first rows by the next. If that takes too much work, the plan reads the whole table after all.

use std::collections::BTreeSet;

use keyfold_rows::{Expr, Filter, Op, Value, field};
use keyfold_table::{MAX_INDEX_FIELDS, Result, Scan, ScanColumn};

use crate::source::{SourceKind, TableSource, date_guard, file_order};
use crate::{Node, OrderTerm, Plan};

/// Runs a plan, and counts its rows.
type CountRows<'a> = &'a dyn Fn(Plan) -> Result<u64>;

/// An order with a limit, over selects over the scan of a table.
struct Limited<'a> {
    table: &'a TableSource,
    filter: &'a Filter,
    terms: Vec<(&'a ScanColumn, OrderTerm)>,
    /// With the offset.
    limit: u64,
    /// The order's input, if a select in it may drop rows.
    selects: Option<&'a Plan>,
}

impl<'a> Limited<'a> {
    fn of(plan: &'a Plan) -> Option<Self> {
        let (Node::Order { terms, offset, limit: Some(limit @ 1..), .. }, [input]) =
            (&plan.node, &plan.inputs[..])
        else {
            return None;
        };
        // What follows a term that is computed is of no use, but it still tells ties apart.
        let (mut places, mut below) = (Vec::from_iter(terms.iter().map(|term| Some(term.column))), input);
        let mut has_conditions = false;
        while let Node::Select { condition, values } = &below.node {
            let lowered =
                |place: usize| if let Expr::Column(place) = values[place] { Some(place) } else { None };
            places.iter_mut().for_each(|place| *place = place.and_then(lowered));
            has_conditions |= !condition.conjuncts().is_empty();
            below = below.inputs.first()?;
        }
        let Node::Scan { source, filter, columns } = &below.node else { return None };
        let SourceKind::Table(table) = &source.kind else { return None };
        // No index gives whole values in order, and so they stand for anything computed.
        let column = |place: Option<usize>| place.map_or(&ScanColumn::Value, |place| &columns[place]);
        let terms = Vec::from_iter(places.into_iter().map(column).zip(terms.iter().copied()));
        let is_promising = match terms.first()?.0 {
            ScanColumn::Field(name) => table.rows.is_indexed(name),
            other => *other == ScanColumn::Key,
        };
        let (limit, selects) = (limit.saturating_add(*offset), has_conditions.then_some(input));
        (is_promising && !table.knows_keys(filter)).then_some(Self { table, filter, terms, limit, selects })
    }

    /// A scan in the order of the term `at`, if the table can give one with no sort.
    fn ordered_scan(&self, filter: Filter, at: usize) -> Result<Option<(Scan, String)>> {
        let Some(&(column, term)) = self.terms.get(at) else { return Ok(None) };
        let mut scan = Scan { reverse: term.descending, limit: Some(self.limit), ..filter.into() };
        for name in self.terms[at..].iter().map_while(|(column, _)| column.as_field()).take(MAX_INDEX_FIELDS)
        {
            if scan.order_by.iter().any(|earlier| earlier == name) || !self.table.rows.is_indexed(name) {
                break;
            }
            scan.order_by.push(name.into());
        }
        // An index on more of the terms spares the sort of the ties in the first.
        while !scan.order_by.is_empty() || *column == ScanColumn::Key {
            if let Some(index) = self.table.rows.index_in_order(&scan)? {
                return Ok(Some((scan, index.map_or("key".into(), |index| format!("index {index}")))));
            } else if scan.order_by.pop().is_none() {
                break;
            }
        }
        Ok(None)
    }
}

/// Gathers keys among which are the first rows. Each method says how many rows it has found that are sure to come
/// before all that it has not, or `None` if it gave up.
struct Search<'a> {
    limited: Limited<'a>,
    count_rows: CountRows<'a>,
    keys: BTreeSet<Vec<u8>>,
    /// The work that it may still do.
    gets: u64,
}

impl Search<'_> {
    /// Among the rows that pass `filter`, which tie in the terms before `at`.
    fn by_term(&mut self, filter: &Filter, at: usize) -> Result<Option<u64>> {
        let Some(&(column, term)) = self.limited.terms.get(at) else {
            return Ok(self.read(filter.clone().into(), self.limited.limit)?.map(|(count, _)| count));
        };
        let Some(name) = column.as_field() else { return self.by_values(filter.clone(), at) };
        let (is_null, mut found) = (Expr::IsNull(Expr::field(name).into()), 0);
        for reads_nulls in [term.nulls_first, !term.nulls_first] {
            let more = match reads_nulls {
                _ if found >= self.limited.limit => break,
                true => self.by_term(&and(filter, is_null.clone()), at + 1)?,
                false => self.by_values(and(filter, is_null.clone().negated()), at)?,
            };
            let Some(more) = more else { return Ok(None) };
            found += more;
        }
        Ok(Some(found))
    }

    /// The same where a field that is the term has no nulls.
    fn by_values(&mut self, filter: Filter, at: usize) -> Result<Option<u64>> {
        let (column, term) = self.limited.terms[at];
        let Some((scan, _)) = self.limited.ordered_scan(filter.clone(), at)? else {
            return self.all(filter, at);
        };
        let Some((count, last)) = self.read(scan, self.limited.limit)? else { return Ok(None) };
        let Some(last) = last else { return Ok(Some(count)) };
        let Some(name) = column.as_field() else {
            // A key that is not UTF-8 is null, and may lie anywhere.
            let is_whole = !term.nulls_first || self.limited.table.has_only_text_keys()?;
            return if is_whole { Ok(Some(count)) } else { self.all(filter, at) };
        };
        match field(&last, name).into_owned() {
            _ if at + 1 == self.limited.terms.len() => Ok(Some(count)),
            Value::Json(_) => Ok(None),
            value => {
                let is_tie = Expr::Compare(Expr::field(name).into(), Op::Eq, Expr::literal(value).into());
                Ok(self.by_term(&and(&filter, is_tie), at + 1)?.map(|_| count))
            }
        }
    }

    /// Takes every row that passes `filter`, which is worth a try only among ties.
    fn all(&mut self, filter: Filter, at: usize) -> Result<Option<u64>> {
        if at == 0 {
            return Ok(None);
        }
        Ok(self.read(filter.into(), u64::MAX)?.map(|(count, _)| count))
    }

    /// Takes the rows of `scan` a page at a time, until so many are `wanted`. With the count comes the value of the last
    /// row, unless the scan ended.
    fn read(&mut self, mut scan: Scan, wanted: u64) -> Result<Option<(u64, Option<Vec<u8>>)>> {
        let (table, mut count, mut page_rows) = (self.limited.table, 0, wanted.min(self.gets + 1));
        loop {
            scan.limit = Some(page_rows);
            let (mut page, mut last, mut rows) = (BTreeSet::new(), (Vec::new(), Vec::new()), 0);
            let is_read = table.rows.read_in_order(&scan, &mut self.gets, |key, value| {
                // The others do not count: one is hidden, and the other sorts as null.
                if !table.rows.writes().contains_key(key) && str::from_utf8(key).is_ok() {
                    page.insert(key.to_vec());
                }
                self.keys.insert(key.to_vec());
                key.clone_into(&mut last.0);
                value.clone_into(&mut last.1);
                rows += 1;
            })?;
            if !is_read {
                return Ok(None);
            }
            count += match self.limited.selects {
                Some(selects) => (self.count_rows)(reading(selects.clone(), table.only(&page)))?,
                None => page.len() as u64,
            };
            if rows < page_rows || count >= wanted {
                return Ok(Some((count, (rows == page_rows).then_some(last.1))));
            }
            (scan.after, page_rows) = (Some(scan.cursor_at(last.0, last.1)), 2 * page_rows);
        }
    }
}

fn and(filter: &Filter, test: Expr) -> Filter {
    filter.clone().and(Filter::from_expr(test))
}

/// `plan`, whose one scan reads `table` instead.
fn reading(mut plan: Plan, table: TableSource) -> Plan {
    let mut below = &mut plan;
    while !below.inputs.is_empty() {
        below = &mut below.inputs[0];
    }
    if let Node::Scan { source, .. } = &mut below.node {
        source.kind = SourceKind::Table(table);
    }
    plan
}

/// A plan with the same result, whose scan reads only the first rows if `plan` is an order that allows it.
pub(crate) fn narrowed(plan: Plan, count_rows: CountRows<'_>) -> Result<Plan> {
    date_guard::check(&plan)?;
    let plan = file_order::by_places(plan);
    let Some(limited) = Limited::of(&plan) else { return Ok(plan) };
    let (table, filter, gets) = (limited.table, limited.filter, limited.table.rows.gets_worth_trying()?);
    if limited.limit.saturating_add(table.rows.writes().len() as u64) >= gets {
        return Ok(plan);
    }
    let keys = table.rows.writes().keys().map(|key| key.to_vec()).collect();
    let mut search = Search { limited, count_rows, keys, gets };
    if search.by_term(filter, 0)?.is_none() {
        return Ok(plan);
    }
    let table = table.only(&search.keys);
    Ok(reading(plan, table))
}

/// What gives `plan` its first rows, if it is an order that will try to read only those: `, reading in order by key`.
pub(crate) fn describe(plan: &Plan) -> Result<String> {
    let Some(limited) = Limited::of(plan) else { return Ok(String::new()) };
    let is_small = limited.limit < limited.table.rows.gets_worth_trying()?;
    let path = limited.ordered_scan(limited.filter.clone(), 0)?.filter(|_| is_small);
    Ok(path.map_or(String::new(), |(_, path)| format!(", reading in order by {path}")))
}
