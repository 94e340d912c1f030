//! A filter's bytes, in the protocol and in the scope of a resume token.
//!
//! ```text
//! filter       [condition]   [comparison]                     all must hold; each list follows its count
//! condition    predicate  |  80 [filter]  |  81 filter  |  82 tree      80 is or, 81 is not, and 82 anything else
//! comparison   field: text   operator: u8   value: text
//! ```

use keyfold_wire::{DecodeError, Predicate, Reader, varint};

use super::comparison::{FieldTest, Quoting};
use super::error::FilterError;
use super::normal::normalized;
use super::tree_codec::{self, TreeSize};
use crate::expr::Expr;

/// Kinds of condition, which leave room for more predicates.
const OR: u8 = 0x80;
const NOT: u8 = 0x81;
const TREE: u8 = 0x82;

/// A decoded test takes far more memory than its bytes do. An or, each of its sides and a not do too, and are bounded
/// by [`MAX_ITEMS`].
const MAX_TESTS: usize = 10_000;
/// The entries of all lists together.
const MAX_ITEMS: usize = 4 * MAX_TESTS;
/// Every walk of an expression recurses, so its depth is what bounds the stack.
const MAX_NESTING: usize = 32;

/// Whether it has only predicates and comparisons, under and, or and not.
fn is_plain(expr: &Expr) -> bool {
    match expr {
        _ if FieldTest::of(expr).is_some() => true,
        Expr::And(_) | Expr::Or(_) | Expr::Not(_) => expr.operands().all(is_plain),
        _ => expr.to_predicate().is_some(),
    }
}

/// `expr` is one that a filter has built.
pub(super) fn encode(expr: &Expr, quoting: Quoting, out: &mut Vec<u8>) {
    let (mut predicates, mut compounds, mut tests) = (Vec::new(), Vec::new(), Vec::new());
    for conjunct in expr.conjuncts() {
        match (conjunct.to_predicate(), FieldTest::of(conjunct)) {
            (Some(predicate), _) => predicates.push(predicate),
            (_, Some(test)) => tests.push(test),
            _ => compounds.push(conjunct),
        }
    }
    // Tokens hold a hash of these bytes, so their order must not follow that of `Expr`, which may change.
    predicates.sort();
    tests.sort();
    varint::put(out, (predicates.len() + compounds.len()) as u64);
    predicates.iter().for_each(|predicate| predicate.encode(out));
    for compound in compounds {
        match compound {
            _ if !is_plain(compound) => {
                out.push(TREE);
                tree_codec::encode(compound, quoting, out);
                continue;
            }
            Expr::Or(operands) => {
                out.push(OR);
                varint::put(out, operands.len() as u64);
            }
            _ => out.push(NOT),
        }
        compound.operands().for_each(|operand| encode(operand, quoting, out));
    }
    varint::put(out, tests.len() as u64);
    tests.into_iter().for_each(|test| test.encode(quoting, out));
}

/// Refuses what [`decode`] would.
pub(super) fn within_limits(expr: Expr) -> Result<Expr, FilterError> {
    fn measure(expr: &Expr, nesting: usize, size: &mut Size) -> Result<(), DecodeError> {
        check_nesting(nesting)?;
        size.add_items(expr.conjuncts().len())?;
        for conjunct in expr.conjuncts() {
            if !is_plain(conjunct) {
                size.trees.measure(conjunct, 0)?;
                continue;
            }
            if matches!(conjunct, Expr::Match(..)) || FieldTest::of(conjunct).is_some() {
                size.add_test()?;
                continue;
            }
            if let Expr::Or(operands) = conjunct {
                size.add_items(operands.len())?;
            }
            conjunct.operands().try_for_each(|operand| measure(operand, nesting + 1, size))?;
        }
        Ok(())
    }
    measure(&expr, 0, &mut Size::default()).map_or(Err(FilterError::TooLarge), |()| Ok(expr))
}

pub(super) fn decode(reader: &mut Reader<'_>) -> Result<Expr, DecodeError> {
    decode_filter(reader, 0, &mut Size::default())
}

fn decode_filter(reader: &mut Reader<'_>, nesting: usize, size: &mut Size) -> Result<Expr, DecodeError> {
    check_nesting(nesting)?;
    let mut conjuncts = Vec::new();
    for _ in 0..size.add_items(reader.count()?)? {
        conjuncts.push(match reader.rest().first() {
            Some(&OR) => {
                reader.byte()?;
                let sides =
                    (0..size.add_items(reader.count()?)?).map(|_| decode_filter(reader, nesting + 1, size));
                Expr::any(sides.collect::<Result<Vec<_>, _>>()?)
            }
            Some(&NOT) => {
                reader.byte()?;
                decode_filter(reader, nesting + 1, size)?.negated()
            }
            Some(&TREE) => {
                reader.byte()?;
                normalized(size.trees.decode(reader, 0)?)
            }
            _ => {
                size.add_test()?;
                Predicate::decode(reader)?.into()
            }
        });
    }
    for _ in 0..size.add_items(reader.count()?)? {
        size.add_test()?;
        conjuncts.push(FieldTest::decode(reader)?);
    }
    Ok(Expr::all(conjuncts))
}

/// How large a filter has proved so far.
#[derive(Default)]
struct Size {
    tests: usize,
    items: usize,
    trees: TreeSize,
}

impl Size {
    const TOO_MANY: DecodeError = DecodeError::Invalid("a filter is past the limit of 10,000 tests");

    fn add_test(&mut self) -> Result<(), DecodeError> {
        self.tests += 1;
        if self.tests > MAX_TESTS { Err(Self::TOO_MANY) } else { Ok(()) }
    }

    fn add_items(&mut self, count: usize) -> Result<usize, DecodeError> {
        self.items += count;
        if self.items > MAX_ITEMS { Err(Self::TOO_MANY) } else { Ok(count) }
    }
}

fn check_nesting(nesting: usize) -> Result<(), DecodeError> {
    let too_deep = DecodeError::Invalid("a filter nests or and not past the limit of 32 deep");
    if nesting > MAX_NESTING { Err(too_deep) } else { Ok(()) }
}
