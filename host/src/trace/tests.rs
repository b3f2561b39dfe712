use super::format::*;
use super::*;
use maar_plugin_abi::*;
use std::borrow::Cow;
use std::io::Cursor;
use std::path::{Path, PathBuf};
use tempfile::TempDir;

fn scratch() -> (TempDir, PathBuf) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("a.trace");
    (folder, path)
}

/// Bytes that neither repeat nor compress.
fn noise(seed: u64, count: usize) -> Vec<u8> {
    let mut bytes = vec![0; count];
    blake3::Hasher::new().update(&seed.to_le_bytes()).finalize_xof().fill(&mut bytes);
    bytes
}

fn launch(index: u32) -> Call<'static> {
    Call::Run(Launch {
        kernel: 3,
        bindings: vec![MaarBinding { buffer: 1, origin: 4 }].into(),
        scalars: index.to_le_bytes().to_vec().into(),
        constants: vec![7, 300].into(),
        grid: [1, 2, 3],
        workgroup: [4, 5, 6],
        shared_bytes: 8,
    })
}

fn upload(writer: &mut Writer, data: &[u8]) -> Result<(), Error> {
    let region = Cow::Owned(Region::contiguous(0, 0, data.len() as u64));
    writer.call(1, &Call::Write { buffer: 1, region })?;
    writer.data(data)?;
    writer.outcome(&Outcome::success(0))
}

fn entries(file: &[u8]) -> Result<Vec<Entry>, Error> {
    Reader::new(Cursor::new(file))?.collect()
}

/// Each call's data, and whether the trace is unfinished.
fn contents(path: &Path) -> (Vec<Vec<u8>>, bool) {
    let mut reader = Reader::open(path).unwrap();
    let mut all = Vec::new();
    while let Some(entry) = reader.next() {
        all.push(Vec::new());
        reader.load(&entry.unwrap().data, 0..u64::MAX, all.last_mut().unwrap()).unwrap();
    }
    (all, reader.is_unfinished())
}

fn record(bytes: &[u8]) -> Vec<u8> {
    [&prefix(bytes.len(), crc32fast::hash(bytes)), bytes].concat()
}

/// A finished file whose one chunk holds `stream`.
fn file_of(stream: &[u8]) -> Vec<u8> {
    let chunk = zstd::bulk::compress(stream, 1).unwrap();
    [&header(&[0; SLOTS])[..], &prefix(chunk.len(), chunk_checksum(0, &chunk)), &chunk].concat()
}

fn message(file: &[u8]) -> String {
    entries(file).unwrap_err().to_string()
}

/// Runs `child` in a forked process, and gives its wait status.
fn in_child(child: impl FnOnce() -> bool) -> i32 {
    // SAFETY: the child leaves by `_exit`, and glibc keeps its allocator usable there.
    unsafe {
        let (pid, mut status) = (libc::fork(), 0);
        if pid == 0 {
            let passed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(child));
            libc::_exit(if passed.unwrap_or(false) { 0 } else { 1 });
        }
        assert_eq!(libc::waitpid(pid, &mut status, 0), pid);
        status
    }
}

/// One call of each kind, with the bytes that version 1 stores for it. Only ever add to this.
fn every_kind() -> Vec<(Call<'static>, &'static [u8])> {
    let pairs = || Pairs::from(vec![("k".to_owned(), "v".to_owned())]);
    let dimension = MaarDimension { extent: 4, source_stride: -5, target_stride: 6 };
    let region = || {
        let dimensions = [dimension][..].into();
        Cow::Owned(Region { source_offset: -1, target_offset: 2, row_bytes: 3, dimensions })
    };
    let parameters = vec![MaarParameter { kind: 2, location: 3, bytes: 4 }].into();
    let (plugin, build_id) = (Cow::from("p"), Cow::from("b"));
    let swap = Call::Swap { plugin: plugin.clone(), build_id: build_id.clone() };
    vec![
        (Call::Start, b"\0"),
        (Call::UseModule { plugin, build_id, settings: pairs() }, b"\x01\x01p\x01b\x01\x01k\x01v"),
        (Call::ReleaseModule, &[2]),
        (swap, b"\x03\x01p\x01b"),
        (Call::DeviceCount, &[4]),
        (Call::DescribeDevice { index: 2, properties: pairs() }, b"\x05\x02\x01\x01k\x01v"),
        (
            Call::OpenDevice { index: 2, settings: pairs(), adopted: true },
            b"\x06\x02\x01\x01k\x01v\x01",
        ),
        (Call::CloseDevice, &[7]),
        (Call::Properties { properties: pairs() }, b"\x08\x01\x01k\x01v"),
        (Call::Counters { counters: vec![("k".to_owned(), 2)].into() }, b"\x09\x01\x01k\x02"),
        (Call::Allocate { bytes: 300, flags: 1 }, &[10, 0xac, 2, 1]),
        (Call::View { parent: 1, offset: 2, bytes: 3 }, &[11, 1, 2, 3]),
        (Call::Free { buffer: 1 }, &[12, 1]),
        (Call::Write { buffer: 7, region: region() }, &[13, 7, 1, 4, 3, 1, 4, 9, 12]),
        (Call::Read { buffer: 7, region: region() }, &[14, 7, 1, 4, 3, 1, 4, 9, 12]),
        (Call::Copy { source: 7, target: 8, region: region() }, &[15, 7, 8, 1, 4, 3, 1, 4, 9, 12]),
        (Call::Fill { buffer: 1, offset: 2, bytes: 3, value: 255 }, &[16, 1, 2, 3, 255]),
        (Call::Contents { buffer: 1, offset: 2, bytes: 3 }, &[17, 1, 2, 3]),
        (Call::Trim, &[18]),
        (Call::RegisterHostMemory { bytes: 1 }, &[19, 1]),
        (Call::UnregisterHostMemory, &[20]),
        (Call::CreateProgram { format: 2 }, &[21, 2]),
        (Call::DestroyProgram { program: 1 }, &[22, 1]),
        (
            Call::CreateKernel { program: 1, name: "n".into(), parameters },
            &[23, 1, 1, b'n', 1, 2, 3, 4],
        ),
        (launch(9), &[24, 3, 1, 1, 4, 4, 9, 0, 0, 0, 2, 7, 0xac, 2, 1, 2, 3, 4, 5, 6, 8]),
        (Call::Flush, &[25]),
        (Call::Wait { ticket: 1, timeout_ns: 2 }, &[26, 1, 2]),
        (Call::ExportDevice, &[27]),
        (Call::SetQueue, &[28]),
        (Call::WrapBuffer { bytes: 1 }, &[29, 1]),
        (Call::ExportBuffer { buffer: 1 }, &[30, 1]),
        (Call::Mark, &[31]),
        (Call::MarkTime { mark: 1 }, &[32, 1]),
    ]
}

fn small_file() -> Vec<u8> {
    let (_folder, path) = scratch();
    let mut writer = Writer::create(&path).unwrap();
    for (call, _) in every_kind() {
        writer.call(5, &call).unwrap();
        writer.outcome(&Outcome::failure(MAAR_TIMEOUT, "late")).unwrap();
    }
    writer.finish().unwrap();
    std::fs::read(path).unwrap()
}

#[test]
fn every_kind_of_call_keeps_the_bytes_of_version_1() {
    let kinds = every_kind();
    assert_eq!(kinds.len() as u32, Call::KINDS);
    assert!(postcard::from_bytes::<Call>(&[&[Call::KINDS as u8][..], &[0; 64]].concat()).is_err());
    let mut stream = Vec::new();
    for (_, bytes) in &kinds {
        stream.extend(record(&[&[1], *bytes, &[5]].concat()));
        stream.extend(record(b"\x02\x16\0\x04late"));
    }
    let file = small_file();
    assert_eq!(&file[..16], b"\x89MAARTRC\r\n\x1a\n\x01\0\0\0");
    assert_eq!(zstd::bulk::decompress(&file[60..], SEGMENT_BYTES).unwrap(), stream);
    let read = entries(&file).unwrap();
    assert_eq!(read.len(), kinds.len());
    for (entry, (call, _)) in read.into_iter().zip(kinds) {
        assert_eq!((entry.target, entry.call), (5, call));
        assert_eq!(entry.outcome, Some(Outcome::failure(MAAR_TIMEOUT, "late")));
    }
}

#[test]
fn data_of_any_size_comes_back_and_is_stored_once() {
    let (_folder, path) = scratch();
    let sizes = [0, 1, 100, PIECE_BYTES - 1, PIECE_BYTES, PIECE_BYTES + 1, 7 << 20];
    let blobs: Vec<_> = sizes.iter().map(|&size| noise(size as u64, size)).collect();
    let mut writer = Writer::create(&path).unwrap();
    blobs.iter().chain(&blobs).for_each(|blob| upload(&mut writer, blob).unwrap());
    writer.finish().unwrap();
    assert!(path.metadata().unwrap().len() < sizes.iter().sum::<usize>() as u64 + 4096);
    assert!(contents(&path) == ([&blobs[..], &blobs].concat(), false));

    let mut reader = Reader::open(&path).unwrap();
    let (last, mut part) = (reader.by_ref().last().unwrap().unwrap(), Vec::new());
    reader.load(&last.data, 100_000..400_000, &mut part).unwrap();
    assert!(part == blobs[6][100_000..400_000]);
}

/// Counts the bytes that are read from a file.
struct Counted<'a>(Cursor<Vec<u8>>, &'a std::cell::Cell<usize>);

impl std::io::Read for Counted<'_> {
    fn read(&mut self, out: &mut [u8]) -> std::io::Result<usize> {
        self.0.read(out).inspect(|count| self.1.set(self.1.get() + count))
    }
}

impl std::io::Seek for Counted<'_> {
    fn seek(&mut self, to: std::io::SeekFrom) -> std::io::Result<u64> {
        self.0.seek(to)
    }
}

#[test]
fn small_pieces_repeated_in_another_order_cost_a_few_readings_of_the_file() {
    const TILES: u64 = 3000;
    let (_folder, path) = scratch();
    let order = || (0..TILES).chain((0..TILES).map(|i| i * 1009 % TILES));
    let mut writer = Writer::create(&path).unwrap();
    order().for_each(|tile| upload(&mut writer, &noise(tile, 3000)).unwrap());
    writer.finish().unwrap();
    let (file, read) = (std::fs::read(&path).unwrap(), std::cell::Cell::new(0));
    let size = file.len();
    assert!(size < 3100 * TILES as usize);
    let mut reader = Reader::new(Counted(Cursor::new(file), &read)).unwrap();
    for tile in order() {
        let (entry, mut data) = (reader.next().unwrap().unwrap(), Vec::new());
        reader.load(&entry.data, 0..u64::MAX, &mut data).unwrap();
        assert!(data == noise(tile, 3000));
    }
    assert!(read.get() < 4 * size, "{} of {size}", read.get());
}

#[test]
fn data_that_shrinks_well_is_compressed_again_after_some_that_does_not() {
    let (_folder, path) = scratch();
    let (photo, mut writer) = (noise(0, 1 << 20), Writer::create(&path).unwrap());
    let mask: Vec<u8> = noise(1, 24 << 20).iter().map(|byte| byte & 1).collect();
    upload(&mut writer, &photo).unwrap();
    upload(&mut writer, &mask).unwrap();
    writer.finish().unwrap();
    assert!(path.metadata().unwrap().len() < 14 << 20);
    assert!(contents(&path) == (vec![photo, mask], false));
}

#[test]
fn only_a_trace_that_ends_in_mid_call_broke_off() {
    let (_folder, path) = scratch();
    let broke_off = |file: Vec<u8>| {
        let mut reader = Reader::new(Cursor::new(file)).unwrap();
        reader.by_ref().for_each(|entry| drop(entry.unwrap()));
        assert!(reader.is_unfinished());
        reader.broke_off()
    };
    let mut writer = Writer::create(&path).unwrap();
    assert!(!broke_off(std::fs::read(&path).unwrap()));
    upload(&mut writer, b"data").unwrap();
    assert!(!broke_off(std::fs::read(&path).unwrap()));
    writer.call(1, &launch(u32::from_le_bytes(*b"last"))).unwrap();
    let mut file = std::fs::read(&path).unwrap();
    assert!(broke_off(file.clone()));
    let slot = u64_at(&file, 16) as usize;
    let at = file[slot..].windows(4).position(|bytes| bytes == b"last").unwrap();
    file[slot + at..][..100].fill(0);
    assert!(broke_off(file));
}

#[test]
fn a_stream_that_ends_with_a_segment_is_whole() {
    let (_folder, path) = scratch();
    let mut writer = Writer::create(&path).unwrap();
    // The call takes 11 bytes, and each of the two pieces 9 besides its data.
    let data = noise(0, SEGMENT_BYTES - 29);
    writer.call(0, &Call::Start).unwrap();
    writer.data(&data).unwrap();
    writer.finish().unwrap();
    assert!(contents(&path) == (vec![data], false));
    let file = std::fs::read(&path).unwrap();
    let first_end = HEADER_BYTES + PREFIX_BYTES + parse_prefix(&file[HEADER_BYTES..]).0;
    assert!(message(&file[..first_end]).contains("truncated"));
}

#[test]
fn strided_rows_are_stored_densely() {
    let (_folder, path) = scratch();
    let memory: Vec<u8> = (0..20).collect();
    let dimensions = [MaarDimension { extent: 3, source_stride: -4, target_stride: 5 }][..].into();
    let region = Region { source_offset: 8, target_offset: 1, row_bytes: 2, dimensions };
    let mut writer = Writer::create(&path).unwrap();
    // SAFETY: all rows lie in `memory`.
    unsafe {
        writer.call(1, &Call::Write { buffer: 1, region: Cow::Borrowed(&region) }).unwrap();
        writer.written(memory.as_ptr(), &region).unwrap();
        writer.call(1, &Call::Read { buffer: 1, region: Cow::Borrowed(&region) }).unwrap();
        writer.returned(memory.as_ptr(), &region).unwrap();
    }
    drop(writer);
    assert_eq!(contents(&path).0, [[8, 9, 4, 5, 0, 1], [1, 2, 6, 7, 11, 12]]);
}

#[test]
fn after_a_kill_the_file_holds_the_call_in_progress() {
    for uploads in [0, 3, 70] {
        let (_folder, path) = scratch();
        let status = in_child(|| {
            let mut writer = Writer::create(&path).unwrap();
            (0..uploads).for_each(|i| upload(&mut writer, &noise(i % 60, 100_000)).unwrap());
            writer.call(1, &launch(1)).unwrap();
            // SAFETY: takes only a number.
            unsafe { libc::raise(libc::SIGKILL) == 0 }
        });
        assert_eq!(status, libc::SIGKILL);
        let mut expected: Vec<_> = (0..uploads).map(|i| noise(i % 60, 100_000)).collect();
        expected.push(Vec::new());
        assert!(contents(&path) == (expected, true));
        let last = Reader::open(&path).unwrap().last().unwrap().unwrap();
        assert_eq!((last.call, last.outcome), (launch(1), None));
    }
}

#[test]
fn a_kill_at_any_moment_leaves_whole_calls_in_order() {
    for round in 0..12 {
        let (_folder, path) = scratch();
        let status = in_child(|| {
            let mut writer = Writer::create(&path).unwrap();
            upload(&mut writer, &noise(0, 30_000)).unwrap();
            std::thread::spawn(move || {
                std::thread::sleep(std::time::Duration::from_millis(round * 7));
                // SAFETY: takes only numbers.
                unsafe { libc::kill(libc::getpid(), libc::SIGKILL) };
            });
            (1..).all(|i| upload(&mut writer, &noise(i, 30_000)).is_ok())
        });
        assert_eq!(status, libc::SIGKILL);
        let (found, unfinished) = contents(&path);
        assert!(unfinished && !found[0].is_empty());
        for (i, data) in found.iter().enumerate() {
            assert!(*data == noise(i as u64, 30_000) || (data.is_empty() && i + 1 == found.len()));
        }
    }
}

#[test]
fn a_journal_keeps_the_layout_of_version_1() {
    let mut file = b"\x89MAARTRC\r\n\x1a\n\x01\0\0\0".to_vec();
    file.extend([0_u64, 0, 100, 0].map(u64::to_le_bytes).concat());
    file.extend(crc32fast::hash(&file).to_le_bytes());
    file.resize(100, 0);
    file.extend([&1_u64.to_le_bytes()[..], &record(&[1, 25, 7])].concat());
    file.resize(100 + 8 + 262_144, 0);
    let read = entries(&file).unwrap();
    assert_eq!((read.len(), &read[0].call, read[0].target), (1, &Call::Flush, 7));
}

#[test]
fn a_torn_record_in_the_journal_ends_the_trace() {
    let (_folder, path) = scratch();
    let mut writer = Writer::create(&path).unwrap();
    upload(&mut writer, b"first").unwrap();
    upload(&mut writer, b"second").unwrap();
    let mut file = std::fs::read(&path).unwrap();
    let slot = u64_at(&file, 16) as usize;
    let at = file[slot..].windows(6).position(|bytes| bytes == b"second").unwrap();
    file[slot + at + 3..][..100].fill(0);
    let read = entries(&file).unwrap();
    assert_eq!(read.iter().map(Entry::value).collect::<Vec<_>>(), [Some(0), None]);
}

#[test]
fn a_file_that_cant_grow_stops_the_writer_and_still_opens() {
    let (_folder, path) = scratch();
    let status = in_child(|| {
        let limit = libc::rlimit { rlim_cur: 6 << 20, rlim_max: 6 << 20 };
        // SAFETY: `limit` is readable.
        unsafe { libc::setrlimit(libc::RLIMIT_FSIZE, &limit) };
        let mut writer = Writer::create(&path).unwrap();
        let error = (0..200).find_map(|i| upload(&mut writer, &noise(i, 100_000)).err()).unwrap();
        error.to_string().contains("File too large")
            && matches!(writer.call(0, &Call::Flush), Err(Error::Stopped))
    });
    assert_eq!(status, 0);
    let (found, unfinished) = contents(&path);
    assert!(unfinished && found.len() > 10 && found[10] == noise(10, 100_000));
    let mut reader = Reader::open(&path).unwrap();
    assert!(reader.by_ref().count() > 10 && reader.broke_off());
}

#[test]
fn a_forked_child_cant_touch_the_file() {
    let (_folder, path) = scratch();
    let mut writer = Some(Writer::create(&path).unwrap());
    upload(writer.as_mut().unwrap(), b"before").unwrap();
    let status = in_child(|| {
        let mut writer = writer.take().unwrap();
        let refused = matches!(upload(&mut writer, b"child"), Err(Error::Forked));
        drop(writer);
        refused && matches!(Writer::create(&path), Err(Error::Busy))
    });
    assert_eq!(status, 0);
    upload(writer.as_mut().unwrap(), b"after").unwrap();
    writer.unwrap().finish().unwrap();
    assert_eq!(contents(&path), (vec![b"before".to_vec(), b"after".to_vec()], false));
    Writer::create(&path).unwrap().finish().unwrap();
    assert_eq!(contents(&path), (Vec::new(), false));
}

#[test]
fn a_call_too_large_to_store_leaves_an_unfinished_trace() {
    let (_folder, path) = scratch();
    let mut writer = Writer::create(&path).unwrap();
    upload(&mut writer, b"kept").unwrap();
    let huge = Launch { scalars: vec![0; 2 << 20].into(), ..Launch::default() };
    assert!(matches!(writer.call(1, &Call::Run(huge)), Err(Error::TooLarge { .. })));
    drop(writer);
    assert_eq!(contents(&path), (vec![b"kept".to_vec()], true));
}

#[test]
fn every_truncation_and_every_flipped_bit_is_reported() {
    let file = small_file();
    assert_eq!(message(&[]), "the file is empty");
    for length in 1..file.len() {
        assert!(message(&file[..length]).contains("truncated"), "{length}");
    }
    for bit in 0..file.len() * 8 {
        let mut flipped = file.clone();
        flipped[bit / 8] ^= 1 << (bit % 8);
        assert!(entries(&flipped).is_err(), "{bit}");
    }
    assert!(message(&[&file[..], b"x"].concat()).contains("other bytes follow"));
}

#[test]
fn foreign_and_newer_files_are_named_as_such() {
    assert_eq!(message(b"\x89PNG\r\n\x1a\n"), "the file is not a Maar trace");
    assert!(message(b"\x89MAARTRC\r\n\x1a\n\x02\0\0\0").contains("format version 2"));
    assert!(message(&file_of(&record(&[tag::CALL, 99, 0]))).contains("newer Maar"));
    assert!(message(&file_of(&record(&[127]))).contains("newer Maar"));
}

#[test]
fn optional_records_are_skipped() {
    let stream = [&[200, 1][..], &[tag::CALL, 25, 1], &[128], &[tag::OUTCOME, 0, 9, 0]].map(record);
    let read = entries(&file_of(&stream.concat())).unwrap();
    assert_eq!((read.len(), &read[0].call, read[0].value()), (1, &Call::Flush, Some(9)));
}

#[test]
fn claims_of_huge_sizes_are_refused() {
    let huge = [0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f];
    let chunk = [&header(&[0; SLOTS])[..], &[0xff; 8]].concat();
    assert!(message(&chunk).contains("claims 4294967295 bytes"));
    assert!(message(&file_of(&[0xff; 8])).contains("claims 4294967295 bytes"));
    assert!(message(&file_of(&vec![0; 4 << 20])).contains("doesn't decompress"));
    let bindings = record(&[&[tag::CALL, 24, 1][..], &huge].concat());
    assert!(message(&file_of(&bindings)).contains("doesn't have the fields"));
    let repeat = [record(&[tag::CALL, 0, 0]), record(&[&[tag::REPEAT][..], &huge, &[1]].concat())];
    assert!(message(&file_of(&repeat.concat())).contains("no valid piece"));
    assert!(message(&header(&[u64::MAX; SLOTS])).contains("truncated"));
}

#[test]
fn a_repeat_of_something_that_is_no_piece_fails_to_load() {
    let file = file_of(&[record(&[tag::CALL, 0, 0]), record(&[tag::REPEAT, 0, 2])].concat());
    let mut reader = Reader::new(Cursor::new(file)).unwrap();
    let entry = reader.next().unwrap().unwrap();
    assert!(matches!(reader.load(&entry.data, 0..2, &mut Vec::new()), Err(Error::Damaged(_))));
}
