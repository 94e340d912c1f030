//! The columns that the four queries read and give, as structs.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A number of ten-thousandths.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(from = "f64", into = "f64")]
pub struct Decimal(pub i64);

impl Decimal {
    pub const ONE: i64 = 10_000;
}

impl From<f64> for Decimal {
    fn from(number: f64) -> Self {
        Self((number * Self::ONE as f64).round() as i64)
    }
}

impl From<Decimal> for f64 {
    fn from(decimal: Decimal) -> Self {
        decimal.0 as f64 / Decimal::ONE as f64
    }
}

/// A date's digits, such as 19950315.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Date(pub u32);

impl<'de> Deserialize<'de> for Date {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = <&str>::deserialize(deserializer)?;
        if text.len() != "1995-03-15".len() {
            return Err(D::Error::custom("not a date"));
        }
        let digits = text.bytes().filter(u8::is_ascii_digit);
        Ok(Self(digits.fold(0, |date, digit| date * 10 + u32::from(digit - b'0'))))
    }
}

impl Serialize for Date {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (year, month, day) = (self.0 / 10_000, self.0 / 100 % 100, self.0 % 100);
        serializer.collect_str(&format_args!("{year}-{month:02}-{day:02}"))
    }
}

#[derive(Clone, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd)]
pub struct Region {
    pub r_regionkey: u32,
    pub r_name: String,
}

#[derive(Clone, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd)]
pub struct Nation {
    pub n_nationkey: u32,
    pub n_name: String,
    pub n_regionkey: u32,
}

#[derive(Clone, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd)]
pub struct Supplier {
    pub s_suppkey: u32,
    pub s_nationkey: u32,
}

#[derive(Clone, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd)]
pub struct Customer {
    pub c_custkey: u32,
    pub c_name: String,
    pub c_address: String,
    pub c_nationkey: u32,
    pub c_phone: String,
    pub c_acctbal: Decimal,
    pub c_mktsegment: String,
    pub c_comment: String,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd)]
pub struct Order {
    pub o_orderkey: u32,
    pub o_custkey: u32,
    pub o_totalprice: Decimal,
    pub o_orderdate: Date,
    pub o_shippriority: u32,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd)]
pub struct Item {
    pub l_orderkey: u32,
    pub l_suppkey: u32,
    pub l_quantity: Decimal,
    pub l_extendedprice: Decimal,
    pub l_discount: Decimal,
    pub l_returnflag: char,
    pub l_shipdate: Date,
}

impl Item {
    /// In ten-thousandths, which is exact, since both factors have two decimals.
    pub fn revenue(&self) -> i64 {
        self.l_extendedprice.0 * (Decimal::ONE - self.l_discount.0) / Decimal::ONE
    }
}

/// A row of a result.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(untagged)]
pub enum Answer {
    Q3 {
        l_orderkey: u32,
        revenue: Decimal,
        o_orderdate: Date,
        o_shippriority: u32,
    },
    Q5 {
        n_name: String,
        revenue: Decimal,
    },
    Q10 {
        c_custkey: u32,
        c_name: String,
        revenue: Decimal,
        c_acctbal: Decimal,
        n_name: String,
        c_address: String,
        c_phone: String,
        c_comment: String,
    },
    Q18 {
        c_name: String,
        c_custkey: u32,
        o_orderkey: u32,
        o_orderdate: Date,
        o_totalprice: Decimal,
        sum: Decimal,
    },
}
