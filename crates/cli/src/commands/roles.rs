//! `keyfold roles`

use std::process::ExitCode;

use keyfold::RoleInfo;
use serde_json::json;

use super::outcome::Outcome;
use crate::context::Context;
use crate::output;

/// List the roles, with their leaders and rosters
#[derive(clap::Args)]
#[command(after_help = "Example:\n  keyfold roles")]
pub(crate) struct Args {}

impl Args {
    pub(super) fn run(self, context: &Context) -> Outcome {
        let roles = context.store()?.roles()?;
        context.note_missing_store();
        output::print_objects(context.format(), &roles, write_json)?;
        for RoleInfo { role, skipped, .. } in roles.iter().filter(|role| role.skipped > 0) {
            output::note(format_args!(
                "note: {role:?}: malformed records skipped in its partition: {skipped}"
            ));
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn write_json(out: &mut Vec<u8>, info: &RoleInfo) {
    let leader = info.leader.as_ref();
    let object = format!(
        r#"{{"role":{},"leader":{},"term":{},"lease":{},"deadline":{},"roster":{}}}"#,
        json!(info.role),
        json!(leader.map(|leader| &leader.member)),
        json!(leader.map(|leader| leader.term)),
        json!(leader.map(|leader| if leader.expired { "expired" } else { "live" })),
        json!(leader.map(|leader| leader.deadline)),
        json!(info.roster),
    );
    out.extend(object.as_bytes());
}
