use std::io::{self, BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom};

use flate2::read::ZlibDecoder;

use super::{BLOCK_INDEX, MAGIC, Region, VERSION, damaged, take_varint};

const MAX_KEY_BYTES: u64 = 64 << 10;
const MAX_BLOCKS: u64 = 1 << 22;

/// Calls `visit` with each record's key and value, in order.
pub fn read_records(
    mut file: impl Read + Seek,
    mut visit: impl FnMut(&[u8], &mut dyn Read) -> io::Result<()>,
) -> io::Result<()> {
    let (codec, region) = find_block_index(&mut file)?;
    let mut index = open_block(&mut file, &codec, region)?;
    let codec = take_sized(&mut index)?;
    let count = take_size(&mut index)?;
    if count > MAX_BLOCKS {
        return Err(damaged("too many blocks"));
    }
    let regions: Vec<Region> =
        (0..count).map(|_| take_region(&mut index)).collect::<Result<_, _>>()?;
    drop(index);
    for region in regions {
        let mut block = open_block(&mut file, &codec, region)?;
        while !block.fill_buf()?.is_empty() {
            let key = take_sized(&mut block)?;
            let mut value = Value { block: &mut block, left: 0, is_last: false };
            visit(&key, &mut value)?;
            io::copy(&mut value, &mut io::sink())?;
        }
    }
    Ok(())
}

/// Its codec and region.
fn find_block_index(file: &mut (impl Read + Seek)) -> io::Result<(Vec<u8>, Region)> {
    let (mut offset, mut signature) = ([0; 8], [0; VERSION.len() + MAGIC.len()]);
    let trailer = SeekFrom::End(-((offset.len() + signature.len()) as i64));
    file.seek(trailer).map_err(|_| damaged("it is too short"))?;
    file.read_exact(&mut offset)?;
    file.read_exact(&mut signature)?;
    if !signature.ends_with(&MAGIC) {
        return Err(damaged("it does not end as a TFile does"));
    }
    file.seek(SeekFrom::Start(u64::from_be_bytes(offset)))?;
    let mut entries = BufReader::new(file);
    for _ in 0..take_size(&mut entries)? {
        let (name, codec) = (take_sized(&mut entries)?, take_sized(&mut entries)?);
        let region = take_region(&mut entries)?;
        if name == BLOCK_INDEX.as_bytes() {
            return Ok((codec, region));
        }
    }
    Err(damaged("it has no index"))
}

fn open_block<'a>(
    file: &'a mut (impl Read + Seek),
    codec: &[u8],
    region: Region,
) -> io::Result<Box<dyn BufRead + 'a>> {
    file.seek(SeekFrom::Start(region.offset))?;
    let stored = file.take(region.stored_size);
    match codec {
        b"none" => Ok(Box::new(BufReader::new(stored))),
        b"gz" => Ok(Box::new(BufReader::new(ZlibDecoder::new(stored).take(region.raw_size)))),
        other => Err(damaged(format!("its codec is {}; use `yarn logs`", other.escape_ascii()))),
    }
}

fn take_size(input: &mut impl Read) -> io::Result<u64> {
    take_varint(input)?.try_into().map_err(|_| damaged("a negative size"))
}

fn take_sized(input: &mut impl Read) -> io::Result<Vec<u8>> {
    let size = take_size(input)?;
    if size > MAX_KEY_BYTES {
        return Err(damaged("an overlong name"));
    }
    let mut bytes = vec![0; size as usize];
    input.read_exact(&mut bytes).map(|()| bytes)
}

fn take_region(input: &mut impl Read) -> io::Result<Region> {
    let (offset, stored_size) = (take_size(input)?, take_size(input)?);
    Ok(Region { offset, stored_size, raw_size: take_size(input)? })
}

/// Joins a value's chunks.
struct Value<R> {
    block: R,
    left: u64,
    is_last: bool,
}

impl<R: Read> Read for Value<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.left == 0 && !self.is_last {
            let length = take_varint(&mut self.block)?;
            (self.left, self.is_last) = (length.unsigned_abs(), length >= 0);
        }
        let count = (&mut self.block).take(self.left).read(buffer)?;
        if count == 0 && self.left > 0 && !buffer.is_empty() {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        self.left -= count as u64;
        Ok(count)
    }
}
