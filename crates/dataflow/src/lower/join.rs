//! Lowers a join. Its identity is those of both inputs, or of one if the other gives each row at most one match.

use keyfold_rows::Expr;
use keyfold_table::Result;
use keyfold_view::{JoinKey, JoinKind};

use super::clock::{as_threshold, reads_clock, take_clock_parts};
use super::flow::{Flow, place_in, reads, renumber};
use super::unique::{Unique, sole_side};
use super::{Lowering, Subplan, Wants};
use crate::operators::{Join, Threshold};

impl Lowering<'_> {
    pub(super) fn join(
        &mut self,
        mut join: keyfold_view::Join,
        inputs: [Subplan; 2],
        wants: Wants,
    ) -> Result<Flow> {
        let (unique, widths) = (
            inputs.each_ref().map(|it| Unique::of(&it.plan)),
            inputs.each_ref().map(|it| it.plan.columns.len()),
        );
        let is_of = |side: usize| move |place: usize| (place >= widths[0]) == (side == 1);
        // A comparison with one row, such as a scalar subquery's, must not visit every row when that one changes.
        for (side, other) in [(0, 1), (1, 0)] {
            let is_filter = (join.kind == JoinKind::Inner || join.kind == JoinKind::Semi && side == 0)
                && join.keys.is_empty()
                && join.output.iter().copied().all(is_of(side))
                && unique[other].as_ref().is_some_and(Unique::is_one_row)
                && !self.is_own[inputs[other].scans.clone()].contains(&true)
                && !reads_clock(&join.residual);
            let only_reads = |expr: &Expr, side| reads(expr, is_of(side)) && !reads(expr, is_of(1 - side));
            let are_apart = |value: &Expr, bound: &Expr| only_reads(value, side) && only_reads(bound, other);
            if let Some((mut test, mut bound)) = as_threshold(&join.residual, are_apart).filter(|_| is_filter)
            {
                let own_place = |place| if place < widths[0] { place } else { place - widths[0] };
                [&mut test.0, &mut bound].into_iter().for_each(|expr| renumber(expr, own_place));
                let [mut rows, mut bounds] = inputs;
                if side == 1 {
                    std::mem::swap(&mut rows, &mut bounds);
                }
                let mut flow = self.lower(rows, Wants { order: false, ..wants })?;
                let bounds = self.lower(bounds, Wants::default())?.select(Expr::TRUE, vec![bound]);
                flow.operator =
                    Box::new(Threshold::new(flow.operator, flow.member, test, bounds.operator, self.budget));
                let output = join.output.into_iter().map(own_place).map(Expr::Column);
                return Ok(flow.select(Expr::TRUE, output.collect()));
            }
        }

        let sole = sole_side(&join, &unique);
        let mut lower = |side: usize, input: Subplan| {
            let identity = wants.identity && sole != Some(1 - side);
            let mut flow = self.lower(input, Wants { identity, order: false })?;
            let mut columns = Vec::from_iter((0..widths[side]).map(Expr::Column));
            // A left row with no match and a right row with none must differ.
            let needs_marker = identity && join.kind == JoinKind::Full && !flow.is_identity_never_null;
            columns.extend(needs_marker.then(|| Expr::literal(true)));
            flow = flow.select(Expr::TRUE, columns);
            flow.identity.extend(needs_marker.then_some(widths[side]));
            flow.is_identity_never_null |= needs_marker;
            Result::<_>::Ok(flow)
        };
        let [left, right] = inputs;
        let (left, right) = (lower(0, left)?, lower(1, right)?);

        // The clock's columns go after the left's. Until then they have places after the mark.
        let (mark, mut parts, clock_start) = (widths[0] + widths[1], Vec::new(), left.width);
        take_clock_parts(&mut join.residual, mark + 1, &mut parts);
        let left = self.join_clock(left, parts);
        let new_place = |place: usize| match place {
            _ if place < widths[0] => place,
            _ if place < mark => left.width + place - widths[0],
            _ if place == mark => left.width + right.width,
            _ => clock_start + place - mark - 1,
        };
        renumber(&mut join.residual, new_place);
        join.output.iter_mut().for_each(|place| *place = new_place(*place));
        let identity =
            left.identity.iter().copied().chain(right.identity.iter().map(|place| left.width + place));
        let identity = identity.map(|place| place_in(&mut join.output, place)).collect();
        let is_identity_never_null = [&left, &right][sole.unwrap_or(0)].is_identity_never_null;
        if let (Some(left), Some(right)) = (left.member, right.member) {
            join.keys.push(JoinKey { left, right, nulls_match: false });
        }
        // A row of a full join may have come from either side alone.
        let members = left.member.into_iter().chain(right.member.map(|place| left.width + place));
        let members = members.take(if join.kind == JoinKind::Full { 2 } else { 1 });
        let members = Vec::from_iter(members.map(|place| place_in(&mut join.output, place)));
        let (width, widths) = (join.output.len(), [left.width, right.width]);
        let join = Join::new(
            [left.operator, right.operator],
            widths,
            [left.member, right.member],
            join,
            self.budget,
        );
        let flow = Flow { identity, is_identity_never_null, ..Flow::new(join, width) };
        Ok(match members[..] {
            [left, right] => {
                let member = Expr::Coalesce(vec![Expr::Column(left), Expr::Column(right)]);
                let values = (0..width).map(Expr::Column).chain([member]).collect();
                Flow { member: Some(width), ..flow.select(Expr::TRUE, values) }
            }
            _ => Flow { member: members.first().copied(), ..flow },
        })
    }
}
