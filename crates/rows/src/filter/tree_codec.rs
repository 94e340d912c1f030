//! The bytes of any expression in a filter: a tag, what else the node holds, and its operands. docs/protocol.md lists
//! the tags.

use keyfold_scalar::Function;
use keyfold_wire::{DecodeError, Operand, Reader, Value, varint};

use super::comparison::{FieldTest, Quoting};
use crate::Raw;
use crate::expr::{Expr, Note, Op, Pattern, Shape, SqlCondition};

const SQL: u8 = 0;
const COMPARISON: u8 = 1;
const KEY: u8 = 2;
const VALUE: u8 = 3;
const FIELD: u8 = 4;
const LITERAL: u8 = 5;
const MATCH: u8 = 6;
const COMPARE: u8 = 7;
const IS_NULL: u8 = 8;
const NOT: u8 = 9;
const AND: u8 = 10;
const OR: u8 = 11;
const IN: u8 = 12;
const SAME: u8 = 13;
const CALL: u8 = 14;
const CASE: u8 = 15;
const COALESCE: u8 = 16;

/// The flags of SQL.
const UNCHECKED: u8 = 1;
const MAY_BE_SHORT: u8 = 2;

/// Of all the trees of a filter together. A listed constant counts as a node, and so does each byte of SQL.
const MAX_NODES: usize = 200_000;
/// Every walk of an expression recurses, so its depth is what bounds the stack.
const MAX_DEPTH: usize = 256;

const MALFORMED: DecodeError = DecodeError::Invalid("a filter's expression is malformed");

pub(super) fn encode(expr: &Expr, quoting: Quoting, out: &mut Vec<u8>) {
    if let Some(test) = FieldTest::of(expr) {
        out.push(COMPARISON);
        return test.encode(quoting, out);
    }
    let mut put_text = |tag: u8, text: &str| {
        out.push(tag);
        varint::put_bytes(out, text.as_bytes());
    };
    match expr {
        Expr::Sql(sql) => {
            put_text(SQL, &sql.text);
            put_values(out, &sql.parameters);
            let is_unchecked = sql.is_unchecked.0 && quoting == Quoting::AsWritten;
            out.push(u8::from(is_unchecked) * UNCHECKED + u8::from(sql.may_be_short) * MAY_BE_SHORT);
        }
        Expr::Field(field) => put_text(FIELD, field.name()),
        Expr::Literal(literal) => put_text(LITERAL, &literal.spelling),
        // A row has no columns.
        Expr::Column(_) => put_text(LITERAL, "null"),
        Expr::Call(function, _) => put_text(CALL, function.id()),
        Expr::Match(_, Pattern(shape, text)) => {
            put_text(MATCH, text);
            out.push(match shape {
                Shape::Whole => 0,
                Shape::Prefix => 1,
                Shape::Substring(_) => 2,
            });
        }
        Expr::In(_, set) => {
            out.push(IN);
            put_values(out, set.values());
        }
        Expr::Compare(_, op, _) => out.extend([COMPARE, *op as u8]),
        Expr::Key => out.push(KEY),
        Expr::Value => out.push(VALUE),
        Expr::IsNull(_) => out.push(IS_NULL),
        Expr::Not(_) => out.push(NOT),
        Expr::And(_) => out.push(AND),
        Expr::Or(_) => out.push(OR),
        Expr::Same(..) => out.push(SAME),
        Expr::Case(_) => out.push(CASE),
        Expr::Coalesce(_) => out.push(COALESCE),
    }
    if let Expr::And(all) | Expr::Or(all) | Expr::Call(_, all) | Expr::Case(all) | Expr::Coalesce(all) = expr
    {
        varint::put(out, all.len() as u64);
    }
    expr.operands().for_each(|operand| encode(operand, quoting, out));
}

fn put_values(out: &mut Vec<u8>, values: &[Value<'_>]) {
    varint::put(out, values.len() as u64);
    values.iter().for_each(|value| varint::put_bytes(out, value.to_string().as_bytes()));
}

/// How large the trees of a filter have proved so far.
#[derive(Default)]
pub(super) struct TreeSize(usize);

impl TreeSize {
    fn add(&mut self, nodes: usize, depth: usize) -> Result<(), DecodeError> {
        self.0 = self.0.saturating_add(nodes);
        if self.0 > MAX_NODES {
            Err(DecodeError::Invalid("a filter's expressions are past the limit of 200,000 terms"))
        } else if depth > MAX_DEPTH {
            Err(DecodeError::Invalid("a filter's expression is past the limit of 256 deep"))
        } else {
            Ok(())
        }
    }

    /// Refuses what [`decode`](Self::decode) would.
    pub(super) fn measure(&mut self, expr: &Expr, depth: usize) -> Result<(), DecodeError> {
        self.add(1, depth)?;
        match expr {
            _ if FieldTest::of(expr).is_some() => return Ok(()),
            Expr::Sql(sql) => self.add(sql.text.len() + sql.parameters.len(), depth)?,
            Expr::In(_, set) => self.add(set.values().len(), depth)?,
            _ => {}
        }
        expr.operands().try_for_each(|operand| self.measure(operand, depth + 1))
    }

    pub(super) fn decode(&mut self, reader: &mut Reader<'_>, depth: usize) -> Result<Expr, DecodeError> {
        self.add(1, depth)?;
        if let Some(&COMPARISON) = reader.rest().first() {
            return reader.byte().and_then(|_| FieldTest::decode(reader));
        }
        let mut node = self.decode_node(reader)?;
        if let Expr::And(all) | Expr::Or(all) | Expr::Call(_, all) | Expr::Case(all) | Expr::Coalesce(all) =
            &mut node
        {
            for _ in 0..reader.count()? {
                all.push(self.decode(reader, depth + 1)?);
            }
        } else {
            for operand in node.operands_mut() {
                *operand = self.decode(reader, depth + 1)?;
            }
        }
        Ok(node)
    }

    /// A node whose operands are still to be filled in. It is apart, so that its large frame is not on the stack for those.
    #[inline(never)]
    fn decode_node(&mut self, reader: &mut Reader<'_>) -> Result<Expr, DecodeError> {
        let blank = || Box::new(Expr::TRUE);
        Ok(match reader.byte()? {
            SQL => self.decode_sql(reader)?,
            KEY => Expr::Key,
            VALUE => Expr::Value,
            FIELD => Expr::field(reader.text()?),
            LITERAL => Expr::literal(decode_value(reader)?),
            MATCH => Expr::Match(blank(), decode_pattern(reader)?),
            COMPARE => Expr::Compare(blank(), Op::from_code(reader.byte()?).ok_or(MALFORMED)?, blank()),
            IS_NULL => Expr::IsNull(blank()),
            NOT => Expr::Not(blank()),
            AND => Expr::And(Vec::new()),
            OR => Expr::Or(Vec::new()),
            IN => Expr::In(blank(), self.decode_values(reader)?),
            SAME => Expr::Same(blank(), blank()),
            CALL => {
                let unknown = DecodeError::Invalid("a filter calls a function that this version lacks");
                Expr::Call(Function::from_id(reader.text()?).ok_or(unknown)?, Vec::new())
            }
            CASE => Expr::Case(Vec::new()),
            COALESCE => Expr::Coalesce(Vec::new()),
            _ => return Err(MALFORMED),
        })
    }

    /// Leaves the syntax to the binder, whose refusal can say what is wrong.
    fn decode_sql(&mut self, reader: &mut Reader<'_>) -> Result<Expr, DecodeError> {
        let text = reader.text()?;
        self.add(text.len(), 0)?;
        let (parameters, flags) = (self.decode_values(reader)?, reader.byte()?);
        if flags > UNCHECKED + MAY_BE_SHORT {
            return Err(MALFORMED);
        }
        let (may_be_short, is_unchecked) = (flags & MAY_BE_SHORT != 0, Note(flags & UNCHECKED != 0));
        Ok(Expr::Sql(SqlCondition { text: text.into(), parameters, may_be_short, is_unchecked }.into()))
    }

    fn decode_values<T: FromIterator<Value<'static>>>(
        &mut self,
        reader: &mut Reader<'_>,
    ) -> Result<T, DecodeError> {
        let count = reader.count()?;
        self.add(count, 0)?;
        (0..count).map(|_| decode_value(reader)).collect()
    }
}

fn decode_value(reader: &mut Reader<'_>) -> Result<Value<'static>, DecodeError> {
    Ok(Raw::parse(reader.text()?.as_bytes()).ok_or(MALFORMED)?.value().into_owned())
}

fn decode_pattern(reader: &mut Reader<'_>) -> Result<Pattern, DecodeError> {
    let text = Operand::new(reader.text()?).map_err(|_| MALFORMED)?;
    match reader.byte()? {
        0 => Ok(Pattern(Shape::Whole, text)),
        1 => Ok(Pattern(Shape::Prefix, text)),
        2 => Ok(Pattern::substring(text)),
        _ => Err(MALFORMED),
    }
}
