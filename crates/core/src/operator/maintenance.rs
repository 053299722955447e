//! Turning a namespace's maintenance on and off.

use duely_proto::store::StoredMaintenance;
use duely_proto::store::event::Kind;
use duely_proto::v1::{Maintenance, SetMaintenanceRequest};
use duely_proto::{formats, limits};

use crate::checks::find_namespace;
use crate::command::Reply;
use crate::context::{Change, Context};
use crate::formats::{Formats, raise_to};
use crate::refusal::Refusal;

pub(crate) fn set(
    cx: &mut Context,
    formats: &Formats,
    actor: &str,
    SetMaintenanceRequest { namespace, on, note }: SetMaintenanceRequest,
) -> Result<Reply, Refusal> {
    let namespace = find_namespace(cx.state(), &namespace)?.name;
    Refusal::check_size("note", &note, limits::TEXT)?;
    // Even a repeat's answer must wait for the runs that were decided before the first.
    let change = Change::MaintenanceSet(namespace.clone());
    let (maintenance, warning) = match (cx.state().maintenance(&namespace), on) {
        (None, false) => return Ok(Reply::Done),
        (Some(old), true) if note.is_empty() || note == old.note => {
            cx.announce(change);
            return Ok(Reply::Done);
        }
        (Some(old), true) => {
            let replaced = (!old.note.is_empty())
                .then(|| format!("it was on already, and this replaces the note {:?}", old.note));
            (Some(Maintenance { note: note.clone(), ..old.clone() }), replaced)
        }
        (None, true) => {
            formats.check_steps(cx, "on", "maintenance")?;
            let since = Some(cx.wall().timestamp());
            (Some(Maintenance { note: note.clone(), actor: actor.into(), since }), None)
        }
        (Some(_), false) => (None, None),
    };
    raise_to(cx, formats::MAINTENANCE);
    let action = if on { "maintenance.on" } else { "maintenance.off" };
    cx.audit(actor, &namespace, action, &namespace, note);
    cx.record(Kind::MaintenanceSet(StoredMaintenance { namespace, maintenance }));
    cx.announce(change);
    Ok(Reply::with_warnings(warning))
}
