//! The trace reader must end quickly, without a panic, whatever the file holds.
//!
//! Random bytes never pass a checksum. So the first byte picks the layer of the format that the
//! rest stands for, and the layers around that are made valid.
#![no_main]

use maar_host::trace::Reader;
use std::io::Cursor;

const SEGMENT_BYTES: usize = 256 << 10;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((layer, rest)) = input.split_first() else { return };
    let file = match layer % 8 {
        0 => finished(&[rest.to_vec()]),
        1 => compressed(rest),
        2 => compressed(&records(rest)),
        3 => compressed(&[padding(), records(rest)].concat()),
        4 => unfinished(rest),
        5 => unfinished(&records(rest)),
        6 => [&header(rest)[..], rest].concat(),
        _ => input.to_vec(),
    };
    read(&file);
    // A real trace in the corpus is read as it is, too.
    read(input);
});

fn read(file: &[u8]) {
    let Ok(mut reader) = Reader::new(Cursor::new(file)) else { return };
    while let Some(Ok(entry)) = reader.next() {
        let mut data = Vec::new();
        if reader.load(&entry.data, 0..1 << 20, &mut data).is_ok() {
            assert_eq!(data.len() as u64, entry.data.len().min(1 << 20));
        }
    }
}

fn header(slots: &[u8]) -> Vec<u8> {
    let mut bytes = b"\x89MAARTRC\r\n\x1a\n\x01\0\0\0".to_vec();
    bytes.extend(slots.iter().chain(&[0; 32]).take(32));
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

fn framed(body: &[u8], salt: &[u8]) -> Vec<u8> {
    let checksum = crc32fast::hash(&[salt, body].concat());
    [&(body.len() as u32).to_le_bytes(), &checksum.to_le_bytes(), body].concat()
}

/// Each record is given as a byte for its length, then its bytes.
fn records(mut input: &[u8]) -> Vec<u8> {
    let mut stream = Vec::new();
    while let Some((&length, rest)) = input.split_first() {
        let (record, rest) = rest.split_at(rest.len().min(length.into()));
        stream.extend(framed(record, &[]));
        input = rest;
    }
    stream
}

/// An optional record that ends just before the first segment does.
fn padding() -> Vec<u8> {
    framed(&vec![128; SEGMENT_BYTES - 40], &[])
}

fn finished(chunks: &[Vec<u8>]) -> Vec<u8> {
    let chunks = chunks.iter().zip(0_u64..).map(|(chunk, at)| framed(chunk, &at.to_le_bytes()));
    [header(&[])].into_iter().chain(chunks).collect::<Vec<_>>().concat()
}

fn compressed(stream: &[u8]) -> Vec<u8> {
    let compress = |segment| zstd::bulk::compress(segment, 1).unwrap();
    finished(&stream.chunks(SEGMENT_BYTES).map(compress).collect::<Vec<_>>())
}

fn unfinished(stream: &[u8]) -> Vec<u8> {
    let start = [&header(&60_u64.to_le_bytes())[..], &[0; 8], &1_u64.to_le_bytes()].concat();
    [&start, stream, &vec![0; SEGMENT_BYTES]].concat()
}
