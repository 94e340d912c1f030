//! Which columns of a plan no two of its rows are alike in.
//!
//! A row that can have only one match in a join keeps its own identity there. So an order whose customer changes is
//! updated, and not removed and inserted.

use keyfold_rows::Expr;
use keyfold_table::ScanColumn;
use keyfold_view::{Join, JoinKind, Node, Plan};

pub(super) struct Unique {
    /// With none, there is at most one row.
    places: Vec<usize>,
    /// Whether many rows may yet have null there.
    repeats_nulls: bool,
}

impl Unique {
    pub(super) fn of(plan: &Plan) -> Option<Self> {
        let exactly = |places| Some(Self { places, repeats_nulls: false });
        let of_input = || Self::of(plan.inputs.first()?);
        match &plan.node {
            Node::Scan { source, columns, .. } => {
                let place = |name| columns.iter().position(|column| column.as_field() == Some(name));
                match source.unique_fields().and_then(|fields| fields.map(place).collect()) {
                    Some(places) => exactly(places),
                    None => {
                        let key = columns.iter().position(|column| *column == ScanColumn::Key)?;
                        Some(Self { places: vec![key], repeats_nulls: true })
                    }
                }
            }
            Node::Values(rows) => exactly(Vec::new()).filter(|_| rows.len() <= 1),
            Node::Select { values, .. } => {
                of_input()?.moved(|place| values.iter().position(|value| *value == Expr::Column(place)))
            }
            Node::Aggregate { key_columns, .. } => exactly((0..*key_columns).collect()),
            Node::Order { limit: Some(..=1), .. } => exactly(Vec::new()),
            Node::Order { width, .. } => of_input()?.moved(|place| (place < *width).then_some(place)),
            Node::Rank { .. } => of_input(),
            Node::Join(join) => {
                let [left, right] = &plan.inputs[..] else { return None };
                let (mut inputs, starts) = ([Self::of(left), Self::of(right)], [0, left.columns.len()]);
                let side = sole_side(join, &inputs)?;
                inputs[side]
                    .take()?
                    .moved(|place| join.output.iter().position(|&own| own == starts[side] + place))
            }
            Node::Union => None,
        }
    }

    pub(super) fn is_one_row(&self) -> bool {
        self.places.is_empty()
    }

    fn moved(self, new_place: impl FnMut(usize) -> Option<usize>) -> Option<Self> {
        Some(Self { places: self.places.into_iter().map(new_place).collect::<Option<_>>()?, ..self })
    }
}

/// The input of `join` whose rows each give at most one of its own, and which gives them all. 0 is the left.
pub(super) fn sole_side(join: &Join, inputs: &[Option<Unique>; 2]) -> Option<usize> {
    let has_one_match = |side: usize| {
        inputs[side].as_ref().is_some_and(|Unique { places, repeats_nulls }| {
            let keys = join.keys.iter().filter(|key| !(key.nulls_match && *repeats_nulls));
            places.iter().all(|&place| keys.clone().any(|key| [key.left, key.right][side] == place))
        })
    };
    match join.kind {
        JoinKind::Single | JoinKind::Semi | JoinKind::Anti | JoinKind::Mark => Some(0),
        JoinKind::Inner | JoinKind::Left if has_one_match(1) => Some(0),
        JoinKind::Inner if has_one_match(0) => Some(1),
        _ => None,
    }
}
