//! The client as a [`Store`](keyfold_store::Store), so that code for a local store works through a server.

use std::collections::BTreeMap;
use std::sync::Arc;

use keyfold_store::sql::SessionBackend;
use keyfold_store::{
    Replacement, Request, Response, ResponseKind, SnapshotTables, StoreBackend, TableBackend,
};
use keyfold_table::{Error, ErrorKind, Reads, Result};
use keyfold_view::Groups;

use super::link::Link;
use super::reply::Reply;
use super::sender::{Sender, watch};
use super::snapshot::RemoteSnapshot;
use super::table::RemoteTable;
use crate::protocol::Target;

pub(super) struct RemoteStore(pub(super) Arc<Link>);

impl StoreBackend for RemoteStore {
    fn call(&self, request: Request<'_>) -> Result<Response> {
        match request {
            Request::WatchSql(statement) => Ok(watch(&self.0, statement).wait()?.into()),
            request => value(&self.0, "".into(), &request),
        }
    }

    fn snapshot(&self, tables: BTreeMap<String, Reads>) -> Result<SnapshotTables> {
        RemoteSnapshot::take(&self.0, tables).wait()?.tables()
    }

    fn bind(&self, name: &str) -> Result<Arc<dyn TableBackend>> {
        Ok(Arc::new(RemoteTable::new(&self.0, name)?))
    }

    fn session(&self) -> Option<Box<dyn SessionBackend>> {
        Some(Box::new(Sender::new(&self.0)))
    }
}

impl TableBackend for RemoteTable {
    fn call(&self, request: Request<'_>) -> Result<Response> {
        Ok(match (request.kind().response(), request) {
            (_, Request::Replace(Replacement::Rows(rows), options)) => {
                self.replace(rows, options).wait()?.into()
            }
            (ResponseKind::Found, request) => Response::Found(self.list(&request).wait()?),
            (ResponseKind::Revisions, request) => Response::Revisions(self.list(&request).wait()?),
            (ResponseKind::Rows, request) => self.rows(&request).wait()?.into_blocking().into(),
            (ResponseKind::Groups, request) => {
                let rows = self.rows(&request).wait()?;
                Groups {
                    notes: rows.notes().iter().map(|note| note.as_str().into()).collect(),
                    rows: rows.into_blocking(),
                }
                .into()
            }
            (ResponseKind::Subscription, request) => self.subscribe(&request).wait()?.into(),
            (_, request) => value(&self.link, self.target(), &request)?,
        })
    }
}

fn value(link: &Arc<Link>, target: Target<'_>, request: &Request<'_>) -> Result<Response> {
    let unsupported = || Error::new(ErrorKind::Unsupported, "the client cannot take such an answer in parts");
    Reply::decoded(link, target, request, request.kind().response().decoder().ok_or_else(unsupported)?).wait()
}
