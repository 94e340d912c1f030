//! A row of a result, as a JSON key and value.

use keyfold_rows::Value;
use keyfold_view::OrderTerm;
use keyfold_wire::write_json_string;

use crate::lower::{Flow, place_in};
use crate::row::{put_sort_key, write_cell};

/// How the rows of a dataflow become those of a result.
pub(crate) struct ResultShape {
    /// For each field, what comes before its value, and the place of that.
    fields: Vec<(Vec<u8>, usize)>,
    identity: Vec<usize>,
    order: Vec<OrderTerm>,
    /// The leading terms of `order` that are fields, by the places of those.
    pub(crate) field_order: Vec<OrderTerm>,
    buffers: [Vec<u8>; 2],
}

impl ResultShape {
    /// That of `flow`, whose first columns have `names`. If it `shows_order`, the other values that it is ordered by become
    /// fields too.
    pub(crate) fn new(flow: &Flow, mut names: Vec<String>, shows_order: bool) -> Self {
        let mut places = Vec::from_iter(0..names.len());
        let shown = flow.order.iter().take_while(|term| shows_order || term.column < names.len());
        let field_order =
            shown.map(|&term| OrderTerm { column: place_in(&mut places, term.column), ..term }).collect();
        names.extend((1..=places.len() - names.len()).map(|number| format!("_order_{number}")));
        let fields = names.iter().zip(places).enumerate().map(|(at, (name, place))| {
            let mut opening = Vec::from_iter((at > 0).then_some(b','));
            write_json_string(&mut opening, name.as_bytes());
            opening.push(b':');
            (opening, place)
        });
        let (identity, order) = (flow.identity.clone(), flow.order.clone());
        Self { fields: fields.collect(), identity, order, field_order, buffers: Default::default() }
    }

    pub(crate) fn is_ordered(&self) -> bool {
        !self.order.is_empty()
    }

    /// The sort key of `row` followed by its key, where that key starts, and its value if it `needs_value`.
    #[inline]
    pub(crate) fn write(&mut self, row: &[Value<'_>], needs_value: bool) -> (&[u8], usize, &[u8]) {
        let [sortable, json] = &mut self.buffers;
        sortable.clear();
        put_sort_key(sortable, &self.order, row);
        let key_start = sortable.len();
        sortable.push(b'[');
        for (at, &place) in self.identity.iter().enumerate() {
            sortable.extend((at > 0).then_some(b','));
            write_cell(sortable, &row[place]);
        }
        sortable.push(b']');
        json.clear();
        if needs_value {
            json.push(b'{');
            for (opening, place) in &self.fields {
                json.extend_from_slice(opening);
                write_cell(json, &row[*place]);
            }
            json.push(b'}');
        }
        (sortable, key_start, json)
    }
}
