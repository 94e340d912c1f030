//! Exact decimal numbers of any length.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};

/// The most digits that always fit in an `i64`.
const SHORT_DIGITS: usize = 18;
const MAX_POINT: u64 = 10_u64.pow(18);
/// The printed form takes an exponent rather than pad with more zeros than this.
const MAX_PADDING: i64 = 24;

/// A number as JSON writes it, kept exactly.
///
/// Numbers compare by value, however long they are, and equal numbers print alike. The work follows
/// the length of the text, never the size of the exponent.
///
/// ```
/// use keyfold_wire::Number;
///
/// let number = |text| Number::parse(text).unwrap();
/// assert_eq!(number("1"), number("1.0"));
/// assert!(number("18446744073709551616") < number("18446744073709551617"));
/// assert_eq!(number("2.50e1").to_string(), "25");
/// assert_eq!(number("2.50").as_scaled(), Some((250, 2)));
/// ```
#[derive(Clone)]
pub struct Number<'a>(Repr<'a>);

#[derive(Clone)]
enum Repr<'a> {
    /// `mantissa / 10^scale`, with a scale of at most 18.
    Scaled { mantissa: i64, scale: u8 },
    /// Text that [`Digits::parse`] accepts.
    Long(Cow<'a, str>),
}

impl<'a> Number<'a> {
    /// Reads a number in JSON's syntax, so `0042`, `+1`, `.5` and `NaN` are not numbers. Nor is
    /// anything beyond ten to the power of ±10^18.
    #[inline]
    pub fn parse(text: &'a str) -> Option<Self> {
        Self::parse_bytes(text.as_bytes())
    }

    /// [`parse`](Self::parse) for bytes.
    #[inline]
    pub fn parse_bytes(text: &'a [u8]) -> Option<Self> {
        match parse_short(text) {
            Some((mantissa, scale)) => Some(Self(Repr::Scaled { mantissa, scale })),
            None => Self::parse_long(text),
        }
    }

    #[cold]
    fn parse_long(text: &'a [u8]) -> Option<Self> {
        Some(Self(match Digits::parse(text)?.scaled() {
            Some((mantissa, scale)) => Repr::Scaled { mantissa, scale },
            None => Repr::Long(Cow::Borrowed(str::from_utf8(text).ok()?)),
        }))
    }

    /// `mantissa / 10^scale`.
    #[inline]
    pub fn from_scaled(mantissa: i128, scale: u32) -> Number<'static> {
        match i64::try_from(mantissa) {
            Ok(mantissa) if scale as usize <= SHORT_DIGITS => {
                Number(Repr::Scaled { mantissa, scale: scale as u8 })
            }
            _ => Number(Repr::Long(format!("{mantissa}e-{scale}").into())),
        }
    }

    /// `0.DIGITS × 10^point`, from ASCII digits.
    pub(crate) fn from_digits(negative: bool, digits: &[u8], point: i64) -> Option<Number<'static>> {
        if digits.is_empty() || point.unsigned_abs() > MAX_POINT || !digits.iter().all(u8::is_ascii_digit) {
            return None;
        }
        let digits = Digits::new(negative, &[], digits, point);
        if let Some((mantissa, scale)) = digits.scaled() {
            return Some(Number(Repr::Scaled { mantissa, scale }));
        }
        let mut text = Vec::new();
        digits.write(&mut text);
        Number::parse_long(&text).map(Number::into_owned)
    }

    /// The shortest decimal that reads back as `float`, or `None` if that is not finite.
    pub fn from_f64(float: f64) -> Option<Number<'static>> {
        Number::parse(zmij::Buffer::new().format(float)).map(Number::into_owned)
    }

    /// The number as `mantissa / 10^scale` with a scale of at most 18, if it fits. This is the fast
    /// path for sums. The scale is as written, so equal numbers may give different pairs.
    #[inline]
    pub fn as_scaled(&self) -> Option<(i64, u8)> {
        match &self.0 {
            Repr::Scaled { mantissa, scale } => Some((*mantissa, *scale)),
            Repr::Long(_) => self.with_digits(|digits| digits.scaled()),
        }
    }

    /// The number, if it is an integer that fits.
    #[inline]
    pub fn as_i64(&self) -> Option<i64> {
        let (mantissa, scale) = self.as_scaled()?;
        if scale == 0 {
            return Some(mantissa);
        }
        let unit = 10_i64.pow(scale.into());
        (mantissa % unit == 0).then_some(mantissa / unit)
    }

    /// The nearest binary float, which is infinite if the number is beyond their range.
    pub fn to_f64(&self) -> f64 {
        self.to_string().parse().expect("the printed form is a float literal")
    }

    /// Lends the sign, significant digits and exponent, for arithmetic on numbers of any length.
    pub fn with_digits<T>(&self, read: impl FnOnce(Digits<'_>) -> T) -> T {
        match &self.0 {
            Repr::Scaled { mantissa, scale } => {
                let mut buffer = itoa::Buffer::new();
                let whole = buffer.format(mantissa.unsigned_abs()).as_bytes();
                read(Digits::new(*mantissa < 0, whole, &[], -i64::from(*scale)))
            }
            Repr::Long(text) => read(Digits::parse(text.as_bytes()).unwrap_or_default()),
        }
    }

    /// Copies what is borrowed.
    #[inline]
    pub fn into_owned(self) -> Number<'static> {
        Number(match self.0 {
            Repr::Scaled { mantissa, scale } => Repr::Scaled { mantissa, scale },
            Repr::Long(text) => Repr::Long(text.into_owned().into()),
        })
    }

    /// Appends the printed form: the same for equal numbers, and valid JSON.
    #[inline]
    pub fn write_json(&self, out: &mut Vec<u8>) {
        match self.0 {
            Repr::Scaled { mantissa, scale: 0 } => {
                out.extend_from_slice(itoa::Buffer::new().format(mantissa).as_bytes());
            }
            Repr::Scaled { mantissa, scale } if mantissa.unsigned_abs() >= 10_u64.pow(scale.into()) => {
                let mut buffer = itoa::Buffer::new();
                let digits = buffer.format(mantissa);
                let (whole, fraction) = digits.split_at(digits.len() - usize::from(scale));
                out.extend_from_slice(whole.as_bytes());
                if let fraction @ [_, ..] = fraction.trim_end_matches('0').as_bytes() {
                    out.push(b'.');
                    out.extend_from_slice(fraction);
                }
            }
            _ => self.with_digits(|digits| digits.write(out)),
        }
    }
}

/// The common case: at most 18 digits and no exponent.
#[inline]
fn parse_short(text: &[u8]) -> Option<(i64, u8)> {
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    if unsigned.len() > SHORT_DIGITS || matches!(unsigned, [] | [b'0', b'0'..=b'9', ..] | [b'.', ..]) {
        return None;
    }
    let (mut mantissa, mut scale) = (0_i64, 0);
    for (index, &byte) in unsigned.iter().enumerate() {
        if byte.is_ascii_digit() {
            mantissa = mantissa * 10 + i64::from(byte - b'0');
        } else if byte == b'.' && scale == 0 && index + 1 < unsigned.len() {
            scale = (unsigned.len() - index - 1) as u8;
        } else {
            return None;
        }
    }
    Some((if unsigned.len() < text.len() { -mantissa } else { mantissa }, scale))
}

/// A number as `0.DIGITS × 10^point`, with no zero at either end of the digits. Zero has no digits.
#[derive(Clone, Copy, Debug, Default)]
pub struct Digits<'a> {
    negative: bool,
    /// ASCII digits from before and after the decimal point of the text.
    parts: [&'a [u8]; 2],
    point: i64,
}

impl<'a> Digits<'a> {
    fn new(negative: bool, whole: &'a [u8], fraction: &'a [u8], exponent: i64) -> Self {
        fn trim_start(digits: &[u8]) -> &[u8] {
            &digits[digits.iter().take_while(|&&digit| digit == b'0').count()..]
        }
        fn trim_end(digits: &[u8]) -> &[u8] {
            &digits[..digits.iter().rposition(|&digit| digit != b'0').map_or(0, |last| last + 1)]
        }
        let (whole, fraction) = (trim_start(whole), trim_end(fraction));
        let (parts, point) = match (whole, fraction) {
            ([], []) => return Self::default(),
            (_, []) => ([trim_end(whole), fraction], whole.len() as i64),
            ([], _) => {
                let significant = trim_start(fraction);
                ([significant, whole], significant.len() as i64 - fraction.len() as i64)
            }
            _ => ([whole, fraction], whole.len() as i64),
        };
        Self { negative, parts, point: point.saturating_add(exponent) }
    }

    fn parse(text: &'a [u8]) -> Option<Self> {
        fn split_digits(text: &[u8]) -> Option<(&[u8], &[u8])> {
            let len = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
            (len > 0).then(|| text.split_at(len))
        }
        let unsigned = text.strip_prefix(b"-").unwrap_or(text);
        let (whole, rest) = split_digits(unsigned).filter(|(whole, _)| !matches!(whole, [b'0', _, ..]))?;
        let (fraction, rest) = match rest {
            [b'.', rest @ ..] => split_digits(rest)?,
            _ => (&[][..], rest),
        };
        let exponent = match rest {
            [] => 0,
            [b'e' | b'E', exponent @ ..] => str::from_utf8(exponent).ok()?.parse().ok()?,
            _ => return None,
        };
        let digits = Self::new(unsigned.len() < text.len(), whole, fraction, exponent);
        (digits.point.unsigned_abs() <= MAX_POINT).then_some(digits)
    }

    /// Whether the number is below zero.
    pub fn is_negative(&self) -> bool {
        self.negative
    }

    /// How many significant digits there are.
    pub fn count(&self) -> usize {
        self.parts[0].len() + self.parts[1].len()
    }

    /// The significant digits, each from 0 to 9, the highest first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = u8> + use<'a> {
        self.parts[0].iter().chain(self.parts[1]).map(|digit| digit - b'0')
    }

    /// The power of ten of the last significant digit.
    pub fn exponent(&self) -> i64 {
        self.point - self.count() as i64
    }

    /// The power of ten just above the first significant digit.
    pub fn point(&self) -> i64 {
        self.point
    }

    fn scaled(&self) -> Option<(i64, u8)> {
        let exponent = self.exponent();
        if self.count() > SHORT_DIGITS + 1 || exponent.unsigned_abs() > SHORT_DIGITS as u64 {
            return None;
        }
        let digits = self.iter().fold(0, |sum, digit| sum * 10 + i128::from(digit));
        let magnitude = digits * 10_i128.pow(exponent.max(0) as u32);
        let mantissa = i64::try_from(if self.negative { -magnitude } else { magnitude }).ok()?;
        Some((mantissa, (-exponent).max(0) as u8))
    }

    fn compare(&self, other: &Digits<'_>) -> Ordering {
        let sign = |digits: &Digits<'_>| if digits.negative { -1 } else { i8::from(digits.count() > 0) };
        sign(self).cmp(&sign(other)).then_with(|| {
            let magnitude = self.point.cmp(&other.point).then_with(|| self.iter().cmp(other.iter()));
            if self.negative { magnitude.reverse() } else { magnitude }
        })
    }

    fn write(&self, out: &mut Vec<u8>) {
        if self.count() == 0 {
            return out.push(b'0');
        }
        if self.negative {
            out.push(b'-');
        }
        let pad = |out: &mut Vec<u8>, zeros: i64| out.resize(out.len() + zeros as usize, b'0');
        let plain = self.exponent() <= MAX_PADDING && self.point >= -MAX_PADDING;
        if plain && self.point <= 0 {
            out.extend_from_slice(b"0.");
            pad(out, -self.point);
        }
        let start = out.len();
        self.parts.iter().for_each(|part| out.extend_from_slice(part));
        if !plain {
            if self.count() > 1 {
                out.insert(start + 1, b'.');
            }
            out.push(b'e');
            out.extend_from_slice(itoa::Buffer::new().format(self.point - 1).as_bytes());
        } else if self.exponent() >= 0 {
            pad(out, self.exponent());
        } else if self.point > 0 {
            out.insert(start + self.point as usize, b'.');
        }
    }
}

impl From<i64> for Number<'_> {
    #[inline]
    fn from(mantissa: i64) -> Self {
        Self(Repr::Scaled { mantissa, scale: 0 })
    }
}

impl Ord for Number<'_> {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        match (&self.0, &other.0) {
            (Repr::Scaled { mantissa: left, scale }, Repr::Scaled { mantissa: right, scale: other }) => {
                if scale == other {
                    return left.cmp(right);
                }
                let widen = |mantissa: i64, by: u8| i128::from(mantissa) * i128::from(10_i64.pow(by.into()));
                widen(*left, *other).cmp(&widen(*right, *scale))
            }
            _ => self.with_digits(|left| other.with_digits(|right| left.compare(&right))),
        }
    }
}

impl PartialOrd for Number<'_> {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Number<'_> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Number<'_> {}

impl Hash for Number<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self.as_scaled() {
            Some((mut mantissa, mut scale)) => {
                while scale > 0 && mantissa % 10 == 0 {
                    (mantissa, scale) = (mantissa / 10, scale - 1);
                }
                (mantissa, scale).hash(state);
            }
            None => self.with_digits(|digits| {
                (digits.negative, digits.point, digits.count()).hash(state);
                digits.iter().for_each(|digit| state.write_u8(digit));
            }),
        }
    }
}

impl fmt::Display for Number<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = Vec::new();
        self.write_json(&mut text);
        formatter.pad(&String::from_utf8_lossy(&text))
    }
}

impl fmt::Debug for Number<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}
