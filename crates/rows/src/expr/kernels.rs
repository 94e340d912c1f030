//! The loops that try one test on vectors whose values are known.
//!
//! Each has a general arm, which takes a value at a time and asks what the row evaluator asks. The others must agree.

use std::cmp::Ordering;
use std::sync::LazyLock;

use keyfold_scalar::{POWERS_OF_TEN, Vector, rescale};
use keyfold_wire::Value;

use super::op::Op;
use super::selection::{retain, without};
use super::texts::{Text, Texts};
use super::{Expr, ValueSet};

/// Up to so many constants of an IN are all tried, which is faster than a search.
const FEW_CONSTANTS: usize = 8;

/// What `test` needs computed. Anything that is not a test is its own subject, and passes if it is true.
pub(super) fn subjects(test: &Expr) -> (&Expr, &Expr) {
    static NONE: LazyLock<Expr> = LazyLock::new(|| Expr::literal(Value::Null));
    match test {
        Expr::Compare(left, _, right) | Expr::Same(left, right) => (left, right),
        Expr::Match(only, _) | Expr::IsNull(only) | Expr::Not(only) | Expr::In(only, _) => (only, &NONE),
        _ => (test, &NONE),
    }
}

/// Keeps the rows for which `test` is `wanted`, given the values of its [`subjects`].
pub(super) fn keep(test: &Expr, [left, right]: [&Vector<'_>; 2], wanted: bool, rows: &mut Vec<usize>) {
    match test {
        Expr::Compare(_, op, constant)
            if let Expr::Literal(literal) = &**constant
                && literal.is_also_text
                && !matches!(left, Vector::Numbers { .. }) =>
        {
            match Texts::of(left) {
                Some(_) => keep_compared(left, *op, &Vector::Constant(literal.as_text()), wanted, rows),
                None => keep_values(left, rows, |value| literal.compare(value, *op) == Some(wanted)),
            }
        }
        Expr::Compare(_, op, _) => keep_compared(left, *op, right, wanted, rows),
        Expr::In(_, set) => keep_members(left, set, wanted, rows),
        Expr::Same(..) => retain(rows, |row| (left.value(row) == right.value(row)) == wanted),
        Expr::IsNull(_) if wanted => retain(rows, |row| left.is_null(row)),
        Expr::IsNull(_) => drop_nulls(left, rows),
        Expr::Match(_, pattern) => match Texts::of(left) {
            Some(texts) => {
                drop_nulls(left, rows);
                texts.keep(rows, |text| pattern.matches(text.as_bytes()) == wanted);
            }
            None => keep_values(left, rows, |value| pattern.test(value) == Some(wanted)),
        },
        Expr::Not(_) => keep_truths(left, !wanted, rows),
        _ => keep_truths(left, wanted, rows),
    }
}

/// The value of `test` in each of `len` rows, likewise.
pub(super) fn truths(test: &Expr, subjects: [&Vector<'_>; 2], len: usize) -> Vector<'static> {
    let (mut truths, mut others) = (vec![false; len], Vec::from_iter(0..len));
    let mut kept = others.clone();
    keep(test, subjects, true, &mut kept);
    kept.iter().for_each(|&row| truths[row] = true);
    retain(&mut others, |row| !truths[row]);
    kept.clone_from(&others);
    keep(test, subjects, false, &mut kept);
    without(&mut others, &kept);
    let nulls = (!others.is_empty()).then(|| {
        let mut nulls = vec![false; len];
        others.iter().for_each(|&row| nulls[row] = true);
        nulls.into()
    });
    Vector::Booleans { truths: truths.into(), nulls }
}

/// A row's value as a condition.
#[inline]
pub(super) fn truth(values: &Vector<'_>, row: usize) -> Option<bool> {
    match values {
        Vector::Booleans { truths, .. } => (!values.is_null(row)).then(|| truths[row]),
        _ if let Value::Bool(truth) = values.value(row) => Some(truth),
        _ => None,
    }
}

fn keep_truths(values: &Vector<'_>, wanted: bool, rows: &mut Vec<usize>) {
    if let Vector::Booleans { truths, .. } = values {
        retain(rows, |row| truths[row] == wanted);
        drop_nulls(values, rows);
    } else {
        keep_values(values, rows, |value| *value == Value::Bool(wanted));
    }
}

fn keep_values(values: &Vector<'_>, rows: &mut Vec<usize>, keeps: impl Fn(&Value<'_>) -> bool) {
    match values {
        Vector::Constant(value) if keeps(value) => {}
        Vector::Constant(_) => rows.clear(),
        Vector::Values(values) => retain(rows, |row| keeps(&values[row])),
        _ => retain(rows, |row| keeps(&values.value(row))),
    }
}

fn drop_nulls(values: &Vector<'_>, rows: &mut Vec<usize>) {
    match values {
        Vector::Booleans { nulls, .. }
        | Vector::Numbers { nulls, .. }
        | Vector::Texts { nulls, .. }
        | Vector::CodedTexts { nulls, .. } => {
            if let Some(nulls) = nulls.as_deref() {
                retain(rows, |row| !nulls[row]);
            }
        }
        _ => keep_values(values, rows, |value| !value.is_null()),
    }
}

/// Whether a row is kept whose left side is less, equal or greater.
#[derive(Clone, Copy)]
struct Verdicts([bool; 3]);

impl Verdicts {
    #[inline(always)]
    fn of(&self, order: Ordering) -> bool {
        self.0[(order as i8 + 1) as usize]
    }
}

fn keep_compared(left: &Vector<'_>, op: Op, right: &Vector<'_>, wanted: bool, rows: &mut Vec<usize>) {
    let verdicts =
        Verdicts([Ordering::Less, Ordering::Equal, Ordering::Greater].map(|order| op.holds(order) == wanted));
    match (left, right) {
        (Vector::Numbers { mantissas, scale, .. }, Vector::Constant(Value::Number(number)))
            if let Some(constant) = number.as_scaled() =>
        {
            keep_numbers(mantissas, *scale, constant, verdicts, rows);
            drop_nulls(left, rows);
        }
        (_, Vector::Constant(Value::Text(text))) if let Some(texts) = Texts::of(left) => {
            drop_nulls(left, rows);
            let constant = Text::new(text.as_bytes());
            if op.is_equality() {
                texts.keep(rows, |text| text.equals(constant) == verdicts.of(Ordering::Equal));
            } else {
                texts.keep(rows, |text| verdicts.of(text.order(constant)));
            }
        }
        (_, Vector::Constant(constant)) => {
            keep_values(left, rows, |value| op.apply(value, constant) == Some(wanted));
        }
        (Vector::Constant(_), _) => keep_compared(right, op.flipped(), left, wanted, rows),
        (
            Vector::Numbers { mantissas: lefts, scale: left_scale, .. },
            Vector::Numbers { mantissas: rights, scale: right_scale, .. },
        ) => {
            let (lefts, rights) = (&lefts[..], &rights[..]);
            if left_scale == right_scale {
                retain(rows, |row| verdicts.of(lefts[row].cmp(&rights[row])));
            } else {
                let widen = |mantissa: i64, by: &u8| i128::from(mantissa) * power_of_ten(*by);
                retain(rows, |row| {
                    verdicts.of(widen(lefts[row], right_scale).cmp(&widen(rights[row], left_scale)))
                });
            }
            [left, right].into_iter().for_each(|side| drop_nulls(side, rows));
        }
        _ if let (Some(lefts), Some(rights)) = (Texts::of(left), Texts::of(right)) => {
            [left, right].into_iter().for_each(|side| drop_nulls(side, rows));
            retain(rows, |row| verdicts.of(lefts.get(row).order(rights.get(row))));
        }
        _ => retain(rows, |row| op.apply(&left.value(row), &right.value(row)) == Some(wanted)),
    }
}

#[inline(always)]
fn power_of_ten(scale: u8) -> i128 {
    POWERS_OF_TEN[usize::from(scale)].into()
}

/// A mantissa at `scale` with no other between it and `constant`, and its order to that.
fn nearest_mantissa((mantissa, own_scale): (i64, u8), scale: u8) -> (i64, Ordering) {
    if let Some(exact) = rescale(mantissa, own_scale.into(), scale.into()) {
        return (exact, Ordering::Equal);
    }
    let (scaled, unit) = (i128::from(mantissa) * power_of_ten(scale), power_of_ten(own_scale));
    let nearest = (scaled / unit).clamp(i64::MIN.into(), i64::MAX.into());
    (nearest as i64, (nearest * unit).cmp(&scaled))
}

fn keep_numbers(
    mantissas: &[i64],
    scale: u8,
    constant: (i64, u8),
    mut verdicts: Verdicts,
    rows: &mut Vec<usize>,
) {
    // If no mantissa equals the constant, the nearest one stands in, and counts as on its own side.
    let (bound, side) = nearest_mantissa(constant, scale);
    verdicts.0[1] = verdicts.of(side);
    match verdicts.0 {
        [true, false, false] => retain(rows, |row| mantissas[row] < bound),
        [true, true, false] => retain(rows, |row| mantissas[row] <= bound),
        [false, true, true] => retain(rows, |row| mantissas[row] >= bound),
        [false, false, true] => retain(rows, |row| mantissas[row] > bound),
        [others, equal, _] if others != equal => retain(rows, |row| (mantissas[row] == bound) == equal),
        [true, ..] => {}
        [false, ..] => rows.clear(),
    }
}

fn keep_members(values: &Vector<'_>, set: &ValueSet, wanted: bool, rows: &mut Vec<usize>) {
    let constants = set.values();
    // The constants are prepared anew for each batch, which pays only if they are not far more than its rows.
    let pays = (1..=4 * rows.len()).contains(&constants.len());
    let (texts, numbers) = (constants.iter().map(Value::as_str), constants.iter().map(Value::as_number));
    match values {
        Vector::Numbers { mantissas, scale, .. }
            if pays && (wanted || numbers.clone().all(|it| it.is_some())) =>
        {
            let at_scale = |constant| {
                let (mantissa, side) = nearest_mantissa(constant, *scale);
                side.is_eq().then_some(mantissa)
            };
            let members: Option<Vec<_>> = numbers.flatten().map(|number| number.as_scaled()).collect();
            let Some(members) = members else {
                return keep_values(values, rows, |value| set.test(value) == Some(wanted));
            };
            let (members, mantissas) =
                (Vec::from_iter(members.into_iter().filter_map(at_scale)), &mantissas[..]);
            if members.len() <= FEW_CONSTANTS {
                let has = |found: i64| members.iter().fold(false, |any, &member| any | (member == found));
                retain(rows, |row| has(mantissas[row]) == wanted);
            } else {
                retain(rows, |row| members.binary_search(&mantissas[row]).is_ok() == wanted);
            }
            drop_nulls(values, rows);
        }
        _ if let Some(found) = Texts::of(values)
            && pays
            && (wanted || texts.clone().all(|it| it.is_some())) =>
        {
            drop_nulls(values, rows);
            let members = Vec::from_iter(texts.flatten().map(|text| Text::new(text.as_bytes())));
            if members.len() <= FEW_CONSTANTS {
                let has =
                    |text: Text<'_>| members.iter().fold(false, |any, &member| any | text.equals(member));
                found.keep(rows, |text| has(text) == wanted);
            } else {
                found.keep(rows, |text| {
                    members.binary_search_by(|member| member.order(text)).is_ok() == wanted
                });
            }
        }
        _ => keep_values(values, rows, |value| set.test(value) == Some(wanted)),
    }
}
