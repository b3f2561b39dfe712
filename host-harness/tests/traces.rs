//! The trace subcommands, on traces that are written call by call. Nothing here needs a GPU.

use std::borrow::Cow;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use maar_host::abi::*;
use maar_host::trace::{Call, Outcome, Writer};
use serde_json::Value;
use tempfile::TempDir;

const HOSTILE: &str = "../\u{1b}[2J\u{9b}\u{202e}\n";
const DEVICE: u64 = 70;

struct Recording {
    writer: Writer,
    handles: u64,
}

impl Recording {
    /// Calls 1 and 2 open a device.
    fn new(path: &Path, plugin: &str) -> Self {
        let mut recording = Self { writer: Writer::create(path).unwrap(), handles: DEVICE - 2 };
        let settings = vec![("fault_every".to_owned(), "1".to_owned())];
        let module = Call::UseModule {
            plugin: plugin.into(),
            build_id: "".into(),
            settings: (&settings).into(),
        };
        let session = recording.on(0, module, &[]);
        recording.on(
            session,
            Call::OpenDevice { index: 9, settings: settings.into(), adopted: false },
            &[],
        );
        recording
    }

    fn on(&mut self, target: u64, call: Call, data: &[u8]) -> u64 {
        self.handles += 1;
        self.writer.call(target, &call).unwrap();
        self.writer.data(data).unwrap();
        self.writer.outcome(&Outcome::success(self.handles)).unwrap();
        self.handles
    }

    fn call(&mut self, call: Call) -> u64 {
        self.on(DEVICE, call, &[])
    }

    fn allocate(&mut self, bytes: u64) -> u64 {
        self.call(Call::Allocate { bytes, flags: 0 })
    }

    fn write(&mut self, buffer: u64, offset: u64, data: &[u8]) {
        let region = Cow::Owned(Region::contiguous(0, offset, data.len() as u64));
        self.on(DEVICE, Call::Write { buffer, region }, data);
    }

    fn read(&mut self, buffer: u64, data: &[u8]) {
        let region = Cow::Owned(Region::contiguous(0, 0, data.len() as u64));
        self.on(DEVICE, Call::Read { buffer, region }, data);
    }

    fn fail(&mut self, call: Call, status: MaarStatus, message: &str) {
        self.writer.call(DEVICE, &call).unwrap();
        self.writer.outcome(&Outcome::failure(status, message)).unwrap();
    }
}

/// A scratch folder, and the most memory that `maar` may take in it.
struct Folder(TempDir, u64);

impl Folder {
    fn new() -> Self {
        // What docs/traces.md states.
        Self(TempDir::new().unwrap(), 256 << 20)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn record(&self, name: &str, calls: impl FnOnce(&mut Recording)) {
        calls(&mut Recording::new(&self.path(name), "null"));
    }

    /// Runs `maar`, and gives all that it printed.
    #[track_caller]
    fn maar(&self, arguments: &str, status: i32) -> String {
        let mut command = Command::new(env!("CARGO_BIN_EXE_maar"));
        let limit = libc::rlimit { rlim_cur: self.1, rlim_max: self.1 };
        // SAFETY: `setrlimit` is safe between fork and exec.
        unsafe {
            command.pre_exec(move || {
                libc::setrlimit(libc::RLIMIT_DATA, &limit);
                Ok(())
            })
        };
        let output =
            command.args(arguments.split(' ')).current_dir(self.0.path()).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(status), "maar {arguments}:\n{text}");
        assert!(text.chars().all(|c| c == '\n' || (' '..='~').contains(&c)), "{text:?}");
        text
    }

    #[track_caller]
    fn says(&self, arguments: &str, status: i32, expected: &str) {
        let text = self.maar(arguments, status);
        assert!(text.contains(expected), "maar {arguments} didn't say {expected:?}:\n{text}");
    }
}

fn strided(extent: u64, source_stride: i64, target_stride: i64) -> Region {
    let dimensions = [MaarDimension { extent, source_stride, target_stride }][..].into();
    Region { dimensions, ..Region::contiguous(0, 0, 1) }
}

fn round_trip(recording: &mut Recording) {
    let buffer = recording.allocate(4);
    recording.write(buffer, 0, b"abcd");
    recording.read(buffer, b"abcd");
}

#[test]
fn views_copies_fills_and_wrapped_buffers_replay() {
    let folder = Folder::new();
    folder.record("a", |r| {
        let (parent, wrapped) = (r.allocate(8), r.call(Call::WrapBuffer { bytes: 4 }));
        r.on(DEVICE, Call::Contents { buffer: wrapped, offset: 1, bytes: 3 }, b"xyz");
        let view = r.call(Call::View { parent, offset: 1, bytes: 7 });
        r.call(Call::Free { buffer: parent });
        r.call(Call::Fill { buffer: view, offset: 0, bytes: 6, value: b'-' });
        r.call(Call::Copy { source: wrapped, target: view, region: Cow::Owned(strided(3, 1, 2)) });
        let (ticket, mark) = (r.call(Call::Flush), r.call(Call::Mark));
        r.call(Call::Wait { ticket, timeout_ns: 0 });
        r.call(Call::MarkTime { mark });
        r.call(Call::Trim);
        r.read(view, b"\0-x-y-\0");
        let backwards = Region { source_offset: 4, ..strided(2, -2, 100) };
        r.on(DEVICE, Call::Read { buffer: view, region: Cow::Owned(backwards) }, b"yx");
        r.call(Call::CloseDevice);
    });
    folder.says("replay a", 0, "2 reads compared, all match");
    folder.says("replay a --repeat 3 --device 1", 0, "2 later runs");
    folder.says("diff a --device 1", 0, "No output differs");
}

#[test]
fn a_mismatch_names_the_call_the_buffer_the_element_and_the_writer() {
    let folder = Folder::new();
    folder.record("a", |r| {
        let buffer = r.allocate(16);
        r.write(buffer, 8, &1.5_f32.to_le_bytes());
        r.write(buffer, 12, &[0; 4]);
        r.read(buffer, &[0.0, 0.0, 1.5001, 0.0].map(f32::to_le_bytes).concat());
    });
    let report = folder.maar("replay a --element f32", 1);
    for part in [
        "call 6 (read) of buffer #3",
        "write there: call 4,",
        "element: 2 (f32",
        "recorded: 1.5001",
        "replayed: 1.5 ",
    ] {
        assert!(report.contains(part), "{report}");
    }
    folder.maar("replay a --element f32 --tolerance 1e-3", 0);
    folder.maar("replay a --element f32 --tolerance 1e-6", 1);
    folder.maar("replay a --element i32 --tolerance 1e-3", 1);
    folder.says("replay a --tolerance 1e-3", 1, "--element");
}

#[test]
fn a_large_read_is_compared_to_its_last_byte() {
    let mut folder = Folder::new();
    // The null plugin's buffers count too.
    folder.1 *= 2;
    folder.record("a", |r| {
        let mut data = vec![1; 65 << 20];
        let (buffer, last) = (r.allocate(65 << 20), data.len() - 1);
        data[last] = 2;
        r.write(buffer, 0, &data);
        data[last] = 3;
        r.read(buffer, &data);
    });
    folder.says("replay a", 1, "(u8, at byte 68157439)\n  recorded: 3 (0x03)\n  replayed: 2");
}

#[test]
fn failed_calls_are_skipped_unless_retried() {
    let folder = Folder::new();
    folder.record("a", |r| {
        let buffer = r.allocate(4);
        r.fail(Call::Fill { buffer, offset: 0, bytes: 4, value: 1 }, MAAR_DRIVER_ERROR, "once");
        r.read(buffer, &[0; 4]);
    });
    folder.says("replay a", 0, "Skipping 1 call that failed in the recording");
    folder.record("b", |r| {
        round_trip(r);
        r.fail(Call::Free { buffer: 999 }, MAAR_INVALID_HANDLE, "stale");
    });
    folder.maar("replay b", 0);
    folder.says("replay b --retry", 1, "as in the recording");
    folder.says("shrink b -o c --retry", 0, "down to 3");
}

#[test]
fn sessions_of_two_plugins_replay_side_by_side() {
    let folder = Folder::new();
    folder.record("a", |r| {
        let buffer = r.allocate(1);
        let session = r.on(
            0,
            Call::UseModule {
                plugin: "cuda".into(),
                build_id: "".into(),
                settings: Cow::default(),
            },
            &[],
        );
        let other = r.on(
            session,
            Call::OpenDevice { index: 0, settings: Cow::default(), adopted: true },
            &[],
        );
        // The second device gives out the same handle.
        r.handles = buffer - 1;
        r.on(other, Call::Allocate { bytes: 1, flags: 0 }, &[]);
        r.on(other, Call::Fill { buffer, offset: 0, bytes: 1, value: 5 }, &[]);
        r.read(buffer, &[0]);
        r.on(other, Call::Read { buffer, region: Cow::Owned(Region::contiguous(0, 0, 1)) }, &[5]);
    });
    folder.says("replay a --plugin null", 0, "2 reads compared");
    folder.says("show a", 0, "fill on=#5 buffer=#6");
    folder.says("show a --commands", 0, "on device 1");
}

#[test]
fn every_subcommand_names_what_is_wrong_with_a_file() {
    let folder = Folder::new();
    folder.record("good", round_trip);
    let good = std::fs::read(folder.path("good")).unwrap();
    let changed =
        |at: usize, bytes: &[u8]| [&good[..at], bytes, &good[at + bytes.len()..]].concat();
    let files = [
        (Vec::new(), "is empty"),
        (b"#!/bin/sh\n".to_vec(), "not a Maar trace"),
        (changed(12, &[2]), "format version 2"),
        (good[..good.len() - 1].to_vec(), "truncated"),
        (changed(70, &[good[70] ^ 4]), "fails its checksum"),
        (changed(52, &[0xff; 4]), "claims 4294967295 bytes"),
    ];
    std::fs::create_dir(folder.path("d")).unwrap();
    for (bytes, cause) in files {
        std::fs::write(folder.path("d/a.trace"), bytes).unwrap();
        for command in ["replay", "show", "show --json", "diff", "shrink -o b"] {
            folder.says(&format!("{command} d/a.trace"), 2, cause);
        }
        folder.says("snapshot d", 2, cause);
    }
    folder.says("replay d", 2, "must be a regular file");
    folder.says("replay missing", 2, "missing: No such file");
    folder.says("replay good --device 5", 2, "5");
    folder.says("shrink good -o ./good", 2, "the trace itself");
}

#[test]
fn calls_that_claim_huge_sizes_are_refused() {
    let folder = Folder::new();
    let check = |expected: &str, call: &dyn Fn(u64) -> Call<'static>| {
        folder.record("a", |r| {
            let buffer = r.allocate(4);
            r.call(call(buffer));
        });
        folder.says("replay a", 2, expected);
    };
    let huge = 1 << 50;
    check("can't replay call 4 (allocate)", &|_| Call::Allocate { bytes: huge, flags: 0 });
    check("claims a buffer", &|_| Call::Allocate { bytes: u64::MAX, flags: 0 });
    check("which has 4", &|parent| Call::View { parent, offset: u64::MAX, bytes: 2 });
    check("which has 4", &|buffer| Call::Read {
        buffer,
        region: Cow::Owned(Region::contiguous(0, 0, huge)),
    });
    check("0 bytes of data", &|buffer| Call::Write {
        buffer,
        region: Cow::Owned(strided(huge, 0, 0)),
    });
    check("any memory", &|buffer| Call::Read {
        buffer,
        region: Cow::Owned(strided(u64::MAX, 9, 9)),
    });
    check("a buffer that doesn't exist", &|buffer| Call::Free { buffer: buffer + 9 });
    check("claims 1125899906842624 bytes", &|buffer| Call::Read {
        buffer,
        region: Cow::Owned(strided(huge, 0, 1)),
    });
}

#[test]
fn a_device_that_lacks_something_is_named_with_the_cause() {
    let folder = Folder::new();
    folder.record("a", |r| _ = r.on(DEVICE, Call::CreateProgram { format: 77 }, b"code"));
    folder.says("replay a", 2, "can't replay call 3 (create_program) on \"");
}

#[test]
fn text_from_a_trace_is_escaped_and_never_becomes_a_path() {
    let folder = Folder::new();
    let mut r = Recording::new(&folder.path("a"), HOSTILE);
    let pairs = [("name", HOSTILE), ("driver_info", HOSTILE), (HOSTILE, "")];
    r.call(Call::Properties {
        properties: pairs.map(|(k, v)| (k.into(), v.into())).to_vec().into(),
    });
    r.fail(Call::Trim, MAAR_INTERNAL, HOSTILE);
    let code = b".version 7.0\n.target sm_50\n.address_size 64\n.visible .entry k() { ret; }\n";
    let program = r.on(DEVICE, Call::CreateProgram { format: MAAR_FORMAT_PTX }, code);
    let kernel =
        r.call(Call::CreateKernel { program, name: HOSTILE.into(), parameters: Cow::default() });
    r.call(Call::Run(maar_host::trace::Launch {
        kernel,
        grid: [1; 3],
        workgroup: [1; 3],
        ..Default::default()
    }));
    drop(r);

    folder.says("show a", 0, r"../\u{1b}[2J\u{9b}\u{202e}\n");
    let json: Value = serde_json::from_str(&folder.maar("show a --json", 0)).unwrap();
    assert_eq!(json["calls"][6]["arguments"]["name"], HOSTILE);
    folder.says("replay a", 2, "Choose one with --plugin");
    folder.says("replay a --plugin null --set fault_lose=1", 1, r"\u{1b}[2J");
    folder.maar("show a --extract out", 0);
    let names = |path: PathBuf| {
        path.read_dir().unwrap().map(|f| f.unwrap().file_name()).collect::<Vec<_>>()
    };
    assert_eq!(names(folder.path("out")), ["program-5.ptx"]);
    assert_eq!(names(folder.path("")).len(), 2);
}

#[test]
fn snapshot_holds_traces_to_their_stored_streams() {
    let folder = Folder::new();
    folder.says("snapshot .", 2, "holds no trace");
    folder.record("a.trace", round_trip);
    folder.record("b", round_trip);
    std::fs::write(folder.path("notes.commands"), "mine").unwrap();
    folder.says("snapshot .", 1, "missing  ./a.trace.commands");
    folder.says("snapshot . --update", 0, "wrote    ./b.commands");
    folder.says("snapshot .", 0, "2 traces, 0 snapshots changed");
    let stored = std::fs::read_to_string(folder.path("b.commands")).unwrap();
    let (version, commands) = (env!("CARGO_PKG_VERSION"), folder.maar("show b --commands", 0));
    assert_eq!(stored, format!("maar commands 1\nmade by null {version}\n{commands}"));

    std::fs::write(folder.path("b.commands"), stored.replace('\n', "\r\n")).unwrap();
    folder.maar("snapshot .", 0);
    std::fs::write(folder.path("b.commands"), stored.replace("commands 1", "commands 2")).unwrap();
    folder.says("snapshot .", 2, "Update Maar");

    std::fs::remove_file(folder.path("b")).unwrap();
    folder.says("snapshot .", 1, "its trace is gone");
    folder.record("a.trace", |r| {
        let buffer = r.allocate(64);
        r.call(Call::Fill { buffer, offset: 0, bytes: 64, value: 9 });
    });
    folder.says("snapshot .", 1, "\n+  fill d0[0..64] with 9\n");
    folder.maar("snapshot . --update", 0);
    folder.maar("snapshot .", 0);
    assert!(!folder.path("b.commands").exists() && folder.path("notes.commands").exists());
}

#[test]
fn snapshot_says_when_a_difference_may_come_from_another_version() {
    const ADVICE: &str = "may come from another version's scheduler";
    let folder = Folder::new();
    folder.record("a.trace", round_trip);
    folder.maar("snapshot . --update", 0);
    let file = folder.path("a.trace.commands");
    let fresh = std::fs::read_to_string(&file).unwrap();
    let own_line = format!("made by null {}\n", env!("CARGO_PKG_VERSION"));

    std::fs::write(&file, format!("{fresh}  mark\n")).unwrap();
    assert!(!folder.maar("snapshot .", 1).contains(ADVICE));

    for (line, name) in [("", "an earlier Maar"), ("made by null 0.0.1\n", "null 0.0.1")] {
        let older = fresh.replace(&own_line, line);
        std::fs::write(&file, format!("{older}  mark\n")).unwrap();
        let report = folder.maar("snapshot .", 1);
        let changes = report.lines().filter(|line| line.starts_with(['-', '+']));
        assert_eq!(Vec::from_iter(changes), ["--- stored", "+++ now", "-  mark"]);
        assert!(report.contains(&format!("was made by {name},")) && report.contains(ADVICE));

        std::fs::write(&file, older).unwrap();
        folder.says("snapshot .", 0, "0 snapshots changed");
        folder.says("snapshot . --update", 0, "0 snapshots changed");
        assert_eq!(std::fs::read_to_string(&file).unwrap(), fresh);
    }
}

#[test]
fn show_gives_json_for_calls_and_for_commands() {
    let folder = Folder::new();
    folder.record("a", round_trip);
    let json = |options: &str| {
        serde_json::from_str::<Value>(&folder.maar(&format!("show a --json{options}"), 0)).unwrap()
    };
    assert_eq!(json(" --summary")["summary"]["read_bytes"], 4);
    assert_eq!(json("")["calls"][4]["arguments"]["buffer"], 3);
    assert_eq!(json(" --commands")["commands"][0]["op"], "batch");
}
