//! A filter's bytes, in the protocol and in the scope of a resume token.
//!
//! ```text
//! filter       [condition]   [comparison]                     all must hold; each list follows its count
//! condition    predicate  |  80 [filter]  |  81 filter        80 is or, and 81 is not
//! comparison   field: text   operator: u8   value: text
//! ```

use keyfold_wire::{DecodeError, Predicate, Reader, varint};

use super::comparison::{Comparison, FieldTest};
use super::error::FilterError;
use crate::expr::{Expr, Field, Op};

/// Kinds of condition, which leave room for more predicates.
const OR: u8 = 0x80;
const NOT: u8 = 0x81;
/// Added to an operator's code if the field is not to be checked against the rows.
const UNCHECKED: u8 = 0x80;

/// A decoded test takes far more memory than its bytes do. An or, each of its sides and a not do too, and are bounded
/// by [`MAX_ITEMS`].
const MAX_TESTS: usize = 10_000;
/// The entries of all lists together.
const MAX_ITEMS: usize = 4 * MAX_TESTS;
/// Every walk of an expression recurses, so its depth is what bounds the stack.
const MAX_NESTING: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Quoting {
    Canonical,
    AsWritten,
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
            Expr::Or(operands) => {
                out.push(OR);
                varint::put(out, operands.len() as u64);
            }
            Expr::Not(_) => out.push(NOT),
            _ => unreachable!("a filter has only predicates, comparisons, and, or and not"),
        }
        compound.operands().for_each(|operand| encode(operand, quoting, out));
    }
    varint::put(out, tests.len() as u64);
    for test in tests {
        let is_as_written = quoting == Quoting::AsWritten;
        varint::put_bytes(out, test.field().as_bytes());
        out.push(test.op() as u8 | if is_as_written && test.has_unchecked_field() { UNCHECKED } else { 0 });
        varint::put_bytes(
            out,
            test.bare_text().filter(|_| is_as_written).unwrap_or(test.spelling()).as_bytes(),
        );
    }
}

/// Refuses what [`decode`] would.
pub(super) fn within_limits(expr: Expr) -> Result<Expr, FilterError> {
    fn measure(expr: &Expr, nesting: usize, size: &mut Size) -> Result<(), DecodeError> {
        check_nesting(nesting)?;
        size.add_items(expr.conjuncts().len())?;
        for conjunct in expr.conjuncts() {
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
            _ => {
                size.add_test()?;
                Predicate::decode(reader)?.into()
            }
        });
    }
    for _ in 0..size.add_items(reader.count()?)? {
        size.add_test()?;
        conjuncts.push(decode_comparison(reader)?.into());
    }
    Ok(Expr::all(conjuncts))
}

/// Leaves the syntax of the value to [`Lints`](crate::Lints), whose refusal can say what is wrong.
fn decode_comparison(reader: &mut Reader<'_>) -> Result<Comparison, DecodeError> {
    let (name, code, text) = (reader.text()?, reader.byte()?, reader.text()?);
    let field = Field::new(name.to_owned(), code & UNCHECKED != 0);
    Op::from_code(code & !UNCHECKED)
        .and_then(|op| Comparison::from_text(field, op, text).ok())
        .ok_or(DecodeError::Invalid("a filter's comparison is malformed"))
}

/// How large a filter has proved so far.
#[derive(Default)]
struct Size {
    tests: usize,
    items: usize,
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
