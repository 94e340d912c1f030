//! An entry in the table of functions, and how its kernels are run on a batch.

use keyfold_wire::Value;
use smallvec::SmallVec;

use crate::arguments::{Arguments, Outcome};
use crate::batch::{Batch, MAX_BATCH_BYTES};
use crate::{ColumnBuffer, Kinds, RowError, Type, Vector};

/// Defines a function: its value in one row.
pub(crate) type RowKernel = for<'v> fn(Arguments<'v>) -> Outcome<Value<'v>>;

/// Gives what the row kernel would, sooner. It gives `None` for any form or value that it does not expect.
pub(crate) type BatchKernel = for<'b, 'a> fn(Batch<'b, 'a>) -> Option<Vector<'a>>;

/// Finds the mistake in an argument such as a unit or a pattern.
pub(crate) type Validator = fn(&str) -> Outcome<()>;

/// One signature of a function, with its kernels.
#[derive(Clone)]
pub(crate) struct Overload {
    pub(crate) id: String,
    pub(crate) name: &'static str,
    pub(crate) parameters: Vec<Type>,
    pub(crate) result: Type,
    /// The last parameter may repeat.
    pub(crate) is_variadic: bool,
    pub(crate) is_strict: bool,
    pub(crate) can_fail: bool,
    /// SQL cannot call it by name.
    pub(crate) is_internal: bool,
    pub(crate) validators: Vec<(usize, Validator)>,
    /// A row that fails is null.
    is_lenient: bool,
    /// The function gives its first argument back if that is of these kinds.
    kept: Kinds,
    row: RowKernel,
    batch: Option<BatchKernel>,
}

/// Every overload.
#[derive(Default)]
pub(crate) struct Overloads(pub(crate) Vec<Overload>);

impl Overloads {
    /// Adds a strict function that may fail.
    pub(crate) fn add(
        &mut self,
        name: &'static str,
        parameters: &[Type],
        result: Type,
        row: RowKernel,
    ) -> &mut Overload {
        let types = Vec::from_iter(parameters.iter().map(Type::to_string));
        self.0.push_mut(Overload {
            id: format!("{name}({})", types.join(",")),
            name,
            parameters: parameters.into(),
            result,
            is_variadic: false,
            is_strict: true,
            can_fail: true,
            is_internal: false,
            validators: Vec::new(),
            is_lenient: false,
            kept: Kinds::NONE,
            row,
            batch: None,
        })
    }
}

impl Overload {
    pub(crate) fn infallible(&mut self) -> &mut Self {
        self.can_fail = false;
        self
    }

    /// It takes any number of arguments past its last, and is shown nulls.
    pub(crate) fn variadic(&mut self) -> &mut Self {
        (self.is_variadic, self.is_strict) = (true, false);
        self
    }

    pub(crate) fn internal(&mut self) -> &mut Self {
        self.is_internal = true;
        self
    }

    pub(crate) fn keeps(&mut self, kinds: Kinds) -> &mut Self {
        self.kept = kinds;
        self
    }

    pub(crate) fn batch(&mut self, kernel: BatchKernel) -> &mut Self {
        self.batch = Some(kernel);
        self
    }

    pub(crate) fn validates(&mut self, index: usize, validator: Validator) -> &mut Self {
        self.validators.push((index, validator));
        self
    }

    /// The overload named `try_…`, which gives null where this one fails.
    pub(crate) fn lenient(&self) -> Self {
        let id = format!("try_{}", self.id);
        // The table lasts as long as the process.
        let name = format!("try_{}", self.name).leak();
        Self { id, name, is_lenient: true, can_fail: false, ..self.clone() }
    }

    pub(crate) fn takes(&self, count: usize) -> bool {
        count == self.parameters.len() || self.is_variadic && count > self.parameters.len()
    }

    pub(crate) fn wrong_count(&self, arguments: usize) -> String {
        format!("{} cannot take {arguments} arguments", self.id)
    }

    pub(crate) fn call<'a>(&self, arguments: &[Vector<'a>], len: usize) -> Result<Vector<'a>, RowError> {
        let is_null = |argument: &Vector<'_>| matches!(argument, Vector::Constant(Value::Null));
        if len == 0 || self.is_strict && arguments.iter().any(is_null) {
            return Ok(Vector::Constant(Value::Null));
        }
        if !self.takes(arguments.len()) {
            return Err(RowError { row: 0, message: self.wrong_count(arguments.len()) });
        }
        if arguments.iter().all(|argument| matches!(argument, Vector::Constant(_))) {
            let values =
                SmallVec::<[_; 4]>::from_iter(arguments.iter().map(|argument| value_in(argument, 0)));
            let value = self.call_on_row(&values).map_err(|message| RowError { row: 0, message })?;
            return Ok(Vector::Constant(value.into_owned()));
        }
        if self.kept.intersects(kind_of(&arguments[0])) {
            return Ok(arguments[0].clone());
        }
        self.call_on_dictionary(arguments, len).map_or_else(|| self.call_on_batch(arguments, len), Ok)
    }

    /// Computes each distinct text once. If one fails, the rows decide, since none may have it.
    fn call_on_dictionary<'a>(&self, arguments: &[Vector<'a>], len: usize) -> Option<Vector<'a>> {
        let mut varying = arguments.iter().filter(|argument| !matches!(argument, Vector::Constant(_)));
        let (Some(Vector::CodedTexts { bytes, spans, codes, nulls }), None) =
            (varying.next(), varying.next())
        else {
            return None;
        };
        if spans.is_empty() || spans.len() >= len {
            return None;
        }
        // One more entry stands for null.
        let (null, count) = (spans.len(), spans.len() + usize::from(nulls.is_some()));
        let on_entries = Vec::from_iter(arguments.iter().map(|argument| match argument {
            Vector::Constant(_) => argument.clone(),
            _ => Vector::Texts {
                bytes: bytes.clone(),
                spans: spans.iter().copied().chain([[0, 0]]).take(count).collect(),
                nulls: nulls.is_some().then(|| (0..count).map(|entry| entry == null).collect()),
            },
        }));
        let results = self.call_on_batch(&on_entries, count).ok()?;
        let mut places = Vec::from_iter(codes[..len].iter().map(|&code| usize::from(code)));
        for (place, &is_null) in places.iter_mut().zip(nulls.as_deref().unwrap_or_default()) {
            *place = if is_null { null } else { *place };
        }
        Some(results.into_taken(&places))
    }

    fn call_on_batch<'a>(&self, arguments: &[Vector<'a>], len: usize) -> Result<Vector<'a>, RowError> {
        let batch = Batch { arguments, len, result: self.result };
        self.batch.and_then(|kernel| kernel(batch)).map_or_else(|| self.call_on_rows(arguments, len), Ok)
    }

    pub(crate) fn call_on_rows(
        &self,
        arguments: &[Vector<'_>],
        len: usize,
    ) -> Result<Vector<'static>, RowError> {
        let mut values =
            SmallVec::<[_; 4]>::from_iter(arguments.iter().map(|argument| value_in(argument, 0)));
        let (mut results, mut truths, mut bytes) = (ColumnBuffer::default(), Vec::new(), 0);
        for row in 0..len {
            for (value, argument) in values.iter_mut().zip(arguments) {
                if !matches!(argument, Vector::Constant(_)) {
                    *value = value_in(argument, row);
                }
            }
            let value = self.call_on_row(&values).map_err(|message| RowError { row, message })?;
            if let Value::Text(text) | Value::Json(text) = &value {
                bytes += text.len();
                if bytes > MAX_BATCH_BYTES {
                    let (name, limit) = (self.name, MAX_BATCH_BYTES >> 20);
                    let message = format!("{name} makes more than {limit} MiB of text for one batch of rows");
                    return Err(RowError { row, message });
                }
            }
            match (self.result, value) {
                (Type::Boolean, Value::Bool(truth)) => truths.push(Some(truth)),
                (Type::Boolean, _) => truths.push(None),
                (_, value) => results.push(value),
            }
        }
        if self.result != Type::Boolean {
            return Ok(results.into_vector());
        }
        let nulls = truths.contains(&None).then(|| truths.iter().map(Option::is_none).collect());
        Ok(Vector::Booleans { truths: truths.iter().map(|&truth| truth == Some(true)).collect(), nulls })
    }

    #[inline]
    pub(crate) fn call_on_row<'v>(&self, values: &'v [Value<'v>]) -> Outcome<Value<'v>> {
        if self.is_strict && values.iter().any(Value::is_null) {
            return Ok(Value::Null);
        }
        match (self.row)(Arguments { values, result: self.result }) {
            Err(_) if self.is_lenient => Ok(Value::Null),
            outcome => outcome,
        }
    }
}

#[inline]
fn value_in<'v>(vector: &'v Vector<'_>, row: usize) -> Value<'v> {
    match vector {
        Vector::Constant(value) => value.lend(),
        Vector::Values(values) => values[row].lend(),
        _ => vector.value(row),
    }
}

/// The kind that the form of `vector` gives all its values, if it does.
fn kind_of(vector: &Vector<'_>) -> Kinds {
    match vector {
        Vector::Booleans { .. } => Kinds::BOOLEAN,
        Vector::Numbers { .. } => Kinds::NUMBER,
        Vector::Texts { .. } | Vector::CodedTexts { .. } => Kinds::TEXT,
        Vector::Constant(_) | Vector::Values(_) => Kinds::NONE,
    }
}
