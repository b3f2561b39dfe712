//! The command stream that a trace turns into, and its text form.
//!
//! Users keep that text in their snapshots. So a command that it can show today must be shown the
//! same way for ever.

use std::sync::mpsc::{Sender, channel};

use anyhow::{Context, Result};
use maar_host::abi::MAAR_COMMAND_LOG_DRIVER;
use maar_host::{Device, Session};
use serde_json::Value;

use super::player::{Observer, Options, Player};
use super::side::{Side, setting};
use super::source::Trace;
use super::text;

/// The plugin whose scheduler makes the stream.
#[derive(clap::Args)]
pub(super) struct Scheduler {
    /// The plugin that makes the command stream [default: null, which needs no GPU]
    #[arg(long, value_name = "NAME|PATH")]
    plugin: Option<std::ffi::OsString>,
    /// Its device [default: 0]
    #[arg(long, value_name = "N")]
    device: Option<u32>,
    /// A setting for it; may be repeated
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = setting)]
    settings: Vec<(String, String)>,
    /// Include the driver calls that each batch becomes; use with --plugin
    #[arg(long, requires = "plugin")]
    driver_calls: bool,
}

/// Collects the commands of all devices, which it numbers from 0 as they are opened.
struct Log {
    flags: u32,
    devices: u64,
    sender: Sender<(u64, String)>,
}

impl Observer for Log {
    fn opened(&mut self, _number: u64, device: &Device) -> Result<()> {
        let (index, sender) = (self.devices, self.sender.clone());
        self.devices += 1;
        let sink = move |json: &str| _ = sender.send((index, json.to_owned()));
        Ok(device.set_command_log(self.flags, sink)?)
    }
}

impl Scheduler {
    fn plugin(&self) -> std::ffi::OsString {
        self.plugin.clone().unwrap_or_else(|| "null".into())
    }

    fn settings(&self) -> Vec<(String, String)> {
        [&[("deterministic".into(), "1".into())], &self.settings[..]].concat()
    }

    /// Its plugin's name and version, as in `null 0.1.0`.
    pub(super) fn version(&self) -> Result<String> {
        // With the stream's settings, so that one copy of the plugin serves both.
        let settings = self.settings();
        let settings = Vec::from_iter(settings.iter().map(|(key, value)| (&key[..], &value[..])));
        let plugin = Session::load(self.plugin(), &settings)?.plugin();
        // What follows a plus tells builds of one version apart.
        let version = plugin.build_id().split('+').next().unwrap_or_default();
        Ok(text::escaped(&format!("{} {version}", plugin.name())))
    }

    /// Gives each command to `each`, with a field "device" added.
    pub(super) fn stream(
        &self,
        trace: &mut Trace,
        mut each: impl FnMut(Value) -> Result<()>,
    ) -> Result<()> {
        let side = Side {
            plugin: Some(self.plugin()),
            device: Some(self.device.unwrap_or(0)),
            settings: self.settings(),
        };
        let mut player = Player::new(&side, Options { unzeroed: true, ..Options::default() });
        let (sender, commands) = channel();
        let flags = if self.driver_calls { MAAR_COMMAND_LOG_DRIVER } else { 0 };
        let mut log = Log { flags, devices: 0, sender };
        loop {
            let step = trace.next()?;
            let result = match &step {
                Some(step) => player.play(trace, step, &mut log),
                None => player.sync(trace.calls()),
            };
            for (device, json) in commands.try_iter() {
                let fields =
                    serde_json::from_str(&json).context("the plugin's log is no JSON object")?;
                let mut command = Value::Object(fields);
                command["device"] = device.into();
                each(command)?;
            }
            if result.is_err() || step.is_none() {
                return result;
            }
        }
    }
}

/// One line of the text form.
pub(super) fn line(command: &Value) -> String {
    let word = |value: &Value| value.as_str().map_or_else(|| text::json(value), text::escaped);
    let field = |key: &str| word(&command[key]);
    let place = |at: &Value| {
        format!("{}[{}..{}]", word(&at["memory"]), word(&at["start"]), word(&at["end"]))
    };
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let sizes = |key: &str| list(&command[key]).iter().map(word).collect::<Vec<_>>().join("x");
    match command["op"].as_str().unwrap_or_default() {
        "batch" if command["device"] == 0 => {
            format!("batch {} ({})", field("ticket"), field("reason"))
        }
        "batch" => {
            format!("batch {} ({}) on device {}", field("ticket"), field("reason"), field("device"))
        }
        "barrier" if command["place"].is_null() => format!("  barrier ({})", field("reason")),
        "barrier" => format!("  barrier ({}) {}", field("reason"), place(&command["place"])),
        "copy" => {
            let mut line =
                format!("  copy {} -> {}", place(&command["source"]), place(&command["target"]));
            for (index, dimension) in list(&command["dimensions"]).iter().enumerate() {
                if index == 0 {
                    line += &format!(", rows of {} bytes", field("row_bytes"));
                }
                let [extent, source, target] = [0, 1, 2].map(|at| word(&dimension[at]));
                line += &format!(" x {extent} (strides {source} -> {target})");
            }
            line
        }
        "fill" => format!("  fill {} with {}", place(&command["target"]), field("value")),
        "dispatch" => {
            let (kernel, scalars) = (text::json(&command["kernel"]), field("scalar_bytes"));
            let (grid, workgroup) = (sizes("grid"), sizes("workgroup"));
            let mut line = format!(
                "  dispatch {kernel} grid {grid} workgroup {workgroup}, {scalars} scalar bytes"
            );
            if command["indirect"] == true {
                line += ", indirect";
            }
            for binding in list(&command["bindings"]) {
                let verb = if binding["writes"] == false { "reads" } else { "writes" };
                line += &format!(", {verb} {}", place(&binding));
            }
            line
        }
        "mark" => "  mark".to_owned(),
        "driver" => format!("    {}", field("call")),
        _ => format!("  {}", text::json(command)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    /// Users' snapshot files hold these lines. Only ever add to them.
    #[test]
    fn commands_keep_the_text_of_version_1() {
        let place = json!({"memory": "d0", "start": 0, "end": 64});
        let (read, written) = (
            json!({"memory": "d1", "start": 4, "end": 8, "writes": false}),
            json!({"memory": "w0", "start": 0, "end": 4, "writes": true}),
        );
        let commands = [
            json!({"op": "batch", "ticket": 1, "reason": "read", "device": 0}),
            json!({"op": "batch", "ticket": 2, "reason": "full", "device": 1}),
            json!({"op": "barrier", "reason": "host read"}),
            json!({"op": "barrier", "reason": "read after write", "place": place}),
            json!({"op": "copy", "source": place, "target": place, "row_bytes": 64, "dimensions": []}),
            json!({"op": "copy", "source": place, "target": place, "row_bytes": 4, "dimensions": [[2, -4, 8]]}),
            json!({"op": "fill", "target": place, "value": 7}),
            json!({"op": "dispatch", "kernel": "a\x1b", "grid": [1, 2, 3], "workgroup": [8, 1, 1], "scalar_bytes": 4, "bindings": [read, written]}),
            json!({"op": "mark"}),
            json!({"op": "driver", "call": "vkQueueSubmit"}),
            json!({"op": "other"}),
        ];
        let expected = r#"batch 1 (read)
batch 2 (full) on device 1
  barrier (host read)
  barrier (read after write) d0[0..64]
  copy d0[0..64] -> d0[0..64]
  copy d0[0..64] -> d0[0..64], rows of 4 bytes x 2 (strides -4 -> 8)
  fill d0[0..64] with 7
  dispatch "a\u001b" grid 1x2x3 workgroup 8x1x1, 4 scalar bytes, reads d1[4..8], writes w0[0..4]
  mark
    vkQueueSubmit
  {"op":"other"}"#;
        assert_eq!(commands.map(|command| line(&command)).join("\n"), expected);
    }
}
