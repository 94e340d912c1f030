//! The options that select rows.

use keyfold::Filter;

#[derive(clap::Args)]
#[command(next_help_heading = "Filter (all must hold)")]
pub(crate) struct FilterArgs {
    /// The key is K
    #[arg(long, value_name = "K", allow_negative_numbers = true)]
    key: Option<String>,
    /// The key starts with P
    #[arg(long, value_name = "P")]
    prefix: Option<String>,
    /// The whole value is V
    #[arg(long, value_name = "V", allow_negative_numbers = true)]
    value: Option<String>,
    /// The value contains S
    #[arg(long, value_name = "S")]
    contains: Vec<String>,
    /// FIELD OP VALUE, such as 'qty > 5', or any SQL condition, such as "city IN ('Oslo', 'Rome')"; may be repeated
    #[arg(long = "where", value_name = "CONDITION")]
    conditions: Vec<String>,
}

impl FilterArgs {
    pub(crate) fn to_filter(&self) -> anyhow::Result<Filter> {
        let filter = self.key.iter().try_fold(Filter::all(), |filter, key| filter.key(key))?;
        let filter = self.prefix.iter().try_fold(filter, |filter, prefix| filter.prefix(prefix))?;
        let filter = self.value.iter().try_fold(filter, |filter, value| filter.value(value))?;
        let filter = self.contains.iter().try_fold(filter, |filter, text| filter.contains(text))?;
        Ok(self.conditions.iter().try_fold(filter, |filter, condition| filter.condition(condition))?)
    }
}
