//! A batch as the JSON objects of the command log.

use crate::backend::{Backend, QueueKind, Resources};
use crate::command::{Batch, Cause, Command, Place, Reason};
use crate::schedule::Planned;
use serde_json::{Value, json};

/// The batch's own object, one for each command, and one for each of the driver's calls.
pub(crate) fn describe<B: Backend>(
    Planned { ticket, cause, batch, .. }: &Planned,
    queue: QueueKind,
    resources: &Resources<B>,
    driver_calls: Vec<String>,
) -> Vec<Value> {
    let reason = match cause {
        Cause::Flush => "flush",
        Cause::Read => "read",
        Cause::Full => "full",
        Cause::Timer => "timer",
        Cause::Memory => "memory",
        Cause::Transfer => "transfer",
    };
    let mut all = vec![json!({"op": "batch", "ticket": ticket, "reason": reason})];
    if queue == QueueKind::Transfer {
        all[0]["queue"] = "transfer".into();
    }
    all.extend(batch.commands.iter().map(|c| command(c, batch, resources)));
    all.extend(driver_calls.into_iter().map(|call| json!({"op": "driver", "call": call})));
    all
}

fn command<B: Backend>(command: &Command, batch: &Batch, resources: &Resources<B>) -> Value {
    match command {
        Command::Barrier(reason) => barrier(*reason),
        Command::Copy { source, target, region } => {
            let dimensions = region.dimensions.iter();
            json!({
                "op": "copy",
                "source": place(Place::spanning(*source, region.source_span())),
                "target": place(Place::spanning(*target, region.target_span())),
                "row_bytes": region.row_bytes,
                "dimensions": Value::from_iter(dimensions.map(|d| json!([d.extent, d.source_stride, d.target_stride]))),
            })
        }
        Command::Fill { target, value } => {
            json!({"op": "fill", "target": place(*target), "value": value})
        }
        Command::Dispatch(dispatch) => {
            let bindings = batch.bindings(dispatch).iter().map(|bound| {
                let mut binding = place(bound.place);
                binding["writes"] = bound.writes.into();
                binding
            });
            let mut described = json!({
                "op": "dispatch",
                "kernel": resources.signature(dispatch.pipeline).name,
                "grid": dispatch.grid,
                "workgroup": dispatch.workgroup,
                "scalar_bytes": batch.scalars(dispatch).len(),
                "bindings": Value::from_iter(bindings),
            });
            if dispatch.indirect {
                described["indirect"] = true.into();
            }
            described
        }
        Command::Mark(_) => json!({"op": "mark"}),
    }
}

fn barrier(reason: Reason) -> Value {
    let (text, at) = match reason {
        Reason::ReadAfterWrite(at) => ("read after write", Some(at)),
        Reason::WriteAfterRead(at) => ("write after read", Some(at)),
        Reason::WriteAfterWrite(at) => ("write after write", Some(at)),
        Reason::HostRead => ("host read", None),
        Reason::Shared => ("shared", None),
        Reason::Timing => ("timing", None),
        Reason::TrackingLimit => ("tracking limit", None),
    };
    match at {
        Some(at) => json!({"op": "barrier", "reason": text, "place": place(at)}),
        None => json!({"op": "barrier", "reason": text}),
    }
}

fn place(place: Place) -> Value {
    json!({"memory": place.memory.to_string(), "start": place.start, "end": place.end})
}
