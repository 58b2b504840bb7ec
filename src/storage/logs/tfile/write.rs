use std::io::{self, Write};

use flate2::Compression;
use flate2::write::ZlibEncoder;

use super::{BLOCK_INDEX, MAGIC, Region, VERSION, codec_name, put_varint};
use keddah_config::keys::services::LogCompression;

/// A block ends with the record that takes it past this size.
const BLOCK_BYTES: u64 = 256 << 10;
const CHUNK_BYTES: usize = 64 << 10;

/// Streams: it holds one chunk, and an index entry per block.
pub struct Writer<W> {
    out: W,
    written: u64,
    compression: LogCompression,
    first_key: Option<Vec<u8>>,
    blocks: Vec<Block>,
    open: Option<Block>,
    /// Present while a compressed block is open. Its output is moved on after every chunk.
    encoder: Option<ZlibEncoder<Vec<u8>>>,
}

struct Block {
    region: Region,
    records: u64,
    last_key: Vec<u8>,
}

impl<W: Write> Writer<W> {
    pub fn new(out: W, compression: LogCompression) -> io::Result<Self> {
        let (first_key, blocks, open, encoder) = (None, Vec::new(), None, None);
        let mut writer = Self { out, written: 0, compression, first_key, blocks, open, encoder };
        writer.store(&MAGIC)?;
        Ok(writer)
    }

    pub fn append(
        &mut self,
        key: &[u8],
        write_value: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        self.first_key.get_or_insert_with(|| key.to_vec());
        let mut block = self.open.take().unwrap_or_else(|| self.open_block());
        let mut value = Value { writer: self, raw_size: 0, chunk: Vec::new() };
        value.emit(key.len() as i64, key)?;
        write_value(&mut value)?;
        value.emit_chunk(1)?;
        block.region.raw_size += value.raw_size;
        block.records += 1;
        block.last_key = key.to_vec();
        if block.region.raw_size >= BLOCK_BYTES {
            return self.close_block(block);
        }
        self.open = Some(block);
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<W> {
        if let Some(block) = self.open.take() {
            self.close_block(block)?;
        }
        // Sorted by name, as the index of meta blocks must be.
        let meta_blocks = [
            (BLOCK_INDEX, self.block_index()),
            ("data:TFile.index", self.key_index()),
            ("data:TFile.meta", self.summary()),
        ];
        let mut tail = Vec::new();
        put_varint(&mut tail, meta_blocks.len() as i64);
        for (name, bytes) in meta_blocks {
            let size = bytes.len() as u64;
            put_sized(&mut tail, name.as_bytes());
            put_sized(&mut tail, codec_name(LogCompression::None).as_bytes());
            put_region(
                &mut tail,
                Region { offset: self.written, stored_size: size, raw_size: size },
            );
            self.store(&bytes)?;
        }
        tail.extend(self.written.to_be_bytes().iter().chain(&VERSION).chain(&MAGIC));
        self.store(&tail)?;
        Ok(self.out)
    }

    fn store(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.written += bytes.len() as u64;
        self.out.write_all(bytes)
    }

    fn add_to_block(&mut self, bytes: &[u8]) -> io::Result<()> {
        let Some(encoder) = &mut self.encoder else { return self.store(bytes) };
        encoder.write_all(bytes)?;
        let compressed = std::mem::take(encoder.get_mut());
        self.store(&compressed)
    }

    fn open_block(&mut self) -> Block {
        self.encoder = (self.compression == LogCompression::Gz)
            .then(|| ZlibEncoder::new(Vec::new(), Compression::default()));
        let region = Region { offset: self.written, stored_size: 0, raw_size: 0 };
        Block { region, records: 0, last_key: Vec::new() }
    }

    fn close_block(&mut self, mut block: Block) -> io::Result<()> {
        if let Some(encoder) = self.encoder.take() {
            self.store(&encoder.finish()?)?;
        }
        block.region.stored_size = self.written - block.region.offset;
        self.blocks.push(block);
        Ok(())
    }

    fn block_index(&self) -> Vec<u8> {
        let mut index = Vec::new();
        put_sized(&mut index, codec_name(self.compression).as_bytes());
        put_varint(&mut index, self.blocks.len() as i64);
        self.blocks.iter().for_each(|block| put_region(&mut index, block.region));
        index
    }

    fn key_index(&self) -> Vec<u8> {
        let (mut index, mut entry) = (Vec::new(), Vec::new());
        self.first_key.iter().for_each(|key| put_sized(&mut entry, key));
        put_sized(&mut index, &entry);
        for block in &self.blocks {
            entry.clear();
            put_sized(&mut entry, &block.last_key);
            put_varint(&mut entry, block.records as i64);
            put_sized(&mut index, &entry);
        }
        index
    }

    fn summary(&self) -> Vec<u8> {
        let mut summary = VERSION.to_vec();
        put_varint(&mut summary, self.blocks.iter().map(|block| block.records as i64).sum());
        let no_comparator = b"";
        put_sized(&mut summary, no_comparator);
        summary
    }
}

/// Cuts a value into chunks. The length of each but the last is written negative.
struct Value<'a, W> {
    writer: &'a mut Writer<W>,
    raw_size: u64,
    chunk: Vec<u8>,
}

impl<W: Write> Value<'_, W> {
    fn emit(&mut self, length: i64, bytes: &[u8]) -> io::Result<()> {
        let mut prefix = Vec::new();
        put_varint(&mut prefix, length);
        self.raw_size += (prefix.len() + bytes.len()) as u64;
        self.writer.add_to_block(&prefix)?;
        self.writer.add_to_block(bytes)
    }

    fn emit_chunk(&mut self, sign: i64) -> io::Result<()> {
        let chunk = std::mem::take(&mut self.chunk);
        self.emit(sign * chunk.len() as i64, &chunk)
    }
}

impl<W: Write> Write for Value<'_, W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.chunk.len() == CHUNK_BYTES {
            self.emit_chunk(-1)?;
        }
        let count = bytes.len().min(CHUNK_BYTES - self.chunk.len());
        self.chunk.extend(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn put_sized(out: &mut Vec<u8>, bytes: &[u8]) {
    put_varint(out, bytes.len() as i64);
    out.extend(bytes);
}

fn put_region(out: &mut Vec<u8>, region: Region) {
    for number in [region.offset, region.stored_size, region.raw_size] {
        put_varint(out, number as i64);
    }
}
