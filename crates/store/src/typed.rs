//! Rows as Rust values.

use std::marker::PhantomData;

use bytes::Bytes;
use keyfold_log::Position;
use keyfold_table::{Error, Result, Scan};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Table, finite};

/// A [`Table`] whose values are `T`s, stored as JSON so that filters and groups see their fields.
/// A row that is not a `T` fails the reads that meet it, and no others.
pub struct Typed<T> {
    table: Table,
    values: PhantomData<fn(T) -> T>,
}

impl Table {
    /// The same table, with values written and read as JSON through serde.
    pub fn typed<T>(&self) -> Typed<T> {
        Typed { table: self.clone(), values: PhantomData }
    }
}

impl<T> Typed<T> {
    /// The table beneath, for deletes, watches and groups.
    pub fn table(&self) -> &Table {
        &self.table
    }
}

impl<T: Serialize> Typed<T> {
    /// Sets `key`.
    pub fn put(&self, key: impl AsRef<[u8]>, value: &T) -> Result<Position> {
        self.table.put(key, Self::encode(value)?)
    }

    /// The bytes that stand for `value`, for use in a batch. A value that holds NaN or infinity is refused.
    pub fn encode(value: &T) -> Result<Vec<u8>> {
        finite::check(value)
            .and_then(|()| serde_json::to_vec(value))
            .map_err(|cause| Error::invalid(format!("the value has no JSON form: {cause}")))
    }
}

impl<T: DeserializeOwned> Typed<T> {
    /// The value of `key`.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<T>> {
        self.table.get(&key)?.map(|value| Self::decode(key.as_ref(), &value)).transpose()
    }

    /// The keys and values that `scan` selects, in key order.
    pub fn scan<S: Into<Scan>>(
        &self,
        scan: S,
    ) -> Result<impl Iterator<Item = Result<(Bytes, T)>> + use<T, S>> {
        Ok(self.table.scan(scan)?.map(|row| {
            let (key, value) = row?;
            Self::decode(&key, &value).map(|value| (key, value))
        }))
    }

    /// The `T` that `value` stands for, such as an event's. `key` names the row in an error.
    pub fn decode(key: &[u8], value: &[u8]) -> Result<T> {
        serde_json::from_slice(value).map_err(|cause| {
            let (key, wanted) = (String::from_utf8_lossy(key), std::any::type_name::<T>());
            Error::invalid(format!("the row {key:?} is not a {wanted}: {cause}"))
        })
    }
}

impl<T: Serialize + DeserializeOwned> Typed<T> {
    /// [`Table::update`], on values.
    pub fn update(
        &self,
        key: impl AsRef<[u8]>,
        mut change: impl FnMut(Option<T>) -> Option<T>,
    ) -> Result<Option<T>> {
        let mut written = None;
        self.table.try_update(&key, |old| {
            written = change(old.map(|value| Self::decode(key.as_ref(), value)).transpose()?);
            written.as_ref().map(Self::encode).transpose()
        })?;
        Ok(written)
    }
}

impl<T> Clone for Typed<T> {
    fn clone(&self) -> Self {
        self.table.typed()
    }
}
