//! Hadoop's aggregated log format: a TFile with a few facts about the application, then a record
//! per container that holds its files.

use std::io::{self, Read, Seek, Write};

use super::tfile::{self, damaged};
use keddah_config::keys::services::LogCompression;
use keddah_model::ContainerId;

/// Called with a container, and the name, length and bytes of one of its files.
pub type VisitLog<'a> = dyn FnMut(ContainerId, &str, u64, &mut dyn Read) -> io::Result<()> + 'a;

pub struct LogWriter<W>(tfile::Writer<W>);

/// Takes the files of one container.
pub struct ContainerWriter<'a>(&'a mut dyn Write);

impl<W: Write> LogWriter<W> {
    /// `acls` are pairs of an access type, such as `VIEW_APP`, and its list.
    pub fn new(
        out: W,
        compression: LogCompression,
        owner: &str,
        acls: &[(&str, &str)],
    ) -> io::Result<Self> {
        let mut file = tfile::Writer::new(out, compression)?;
        file.append(&java_text("VERSION"), |out| out.write_all(&1_u32.to_be_bytes()))?;
        let acls = acls.iter().flat_map(|(access, list)| [java_text(access), java_text(list)]);
        let acls: Vec<u8> = acls.flatten().collect();
        file.append(&java_text("APPLICATION_ACL"), |out| out.write_all(&acls))?;
        file.append(&java_text("APPLICATION_OWNER"), |out| out.write_all(&java_text(owner)))?;
        Ok(Self(file))
    }

    pub fn add_container(
        &mut self,
        container: ContainerId,
        add_files: impl FnOnce(&mut ContainerWriter) -> io::Result<()>,
    ) -> io::Result<()> {
        self.0
            .append(&java_text(&container.to_string()), |out| add_files(&mut ContainerWriter(out)))
    }

    pub fn finish(self) -> io::Result<W> {
        self.0.finish()
    }
}

impl ContainerWriter<'_> {
    /// The length comes first, so a file that has shrunk meanwhile is filled up with newlines.
    pub fn add_file(&mut self, name: &str, length: u64, bytes: impl Read) -> io::Result<()> {
        self.0.write_all(&[java_text(name), java_text(&length.to_string())].concat())?;
        io::copy(&mut bytes.chain(io::repeat(b'\n')).take(length), self.0).map(drop)
    }
}

pub fn read_logs(file: impl Read + Seek, visit: &mut VisitLog) -> io::Result<()> {
    tfile::read_records(file, |mut key, value| {
        let container = take_java_text(&mut key)?.and_then(|key| key.parse().ok());
        let Some(container) = container else { return Ok(()) };
        while let Some(name) = take_java_text(value)? {
            let length = take_java_text(value)?.and_then(|length| length.parse().ok());
            let length = length.ok_or_else(|| damaged("a log has no length"))?;
            let mut bytes = value.take(length);
            visit(container, &name, length, &mut bytes)?;
            io::copy(&mut bytes, &mut io::sink())?;
            if bytes.limit() > 0 {
                return Err(damaged("a log is cut short"));
            }
        }
        Ok(())
    })
}

/// As `DataOutput.writeUTF` has it. Text beyond its 64 KiB is left out.
fn java_text(text: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    for unit in text.encode_utf16() {
        let low = |shift: u32| 0x80 | (unit >> shift) as u8 & 0x3f;
        let encoded: &[u8] = match unit {
            1..0x80 => &[unit as u8],
            0 | 0x80..0x800 => &[0xc0 | (unit >> 6) as u8, low(0)],
            _ => &[0xe0 | (unit >> 12) as u8, low(6), low(0)],
        };
        if bytes.len() + encoded.len() > u16::MAX.into() {
            break;
        }
        bytes.extend(encoded);
    }
    [&(bytes.len() as u16).to_be_bytes()[..], &bytes].concat()
}

/// `None` at the end of the input.
fn take_java_text(input: &mut dyn Read) -> io::Result<Option<String>> {
    let mut length = [0; 2];
    if input.read(&mut length[..1])? == 0 {
        return Ok(None);
    }
    input.read_exact(&mut length[1..])?;
    let mut bytes = vec![0; u16::from_be_bytes(length).into()];
    input.read_exact(&mut bytes)?;
    let units = bytes.chunk_by(|_, next| next & 0xc0 == 0x80).map(|sequence| {
        let first = sequence[0] & if sequence.len() == 1 { 0x7f } else { 0x1f };
        sequence[1..]
            .iter()
            .fold(first.into(), |unit: u16, byte| unit << 6 | u16::from(byte & 0x3f))
    });
    Ok(Some(String::from_utf16_lossy(&units.collect::<Vec<_>>())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_javas_modified_utf8() {
        let text = "a\0é€🐘";
        let bytes = java_text(text);
        assert_eq!(hex::encode(&bytes), "000e61c080c3a9e282aceda0bdedb098");
        assert_eq!(take_java_text(&mut &bytes[..]).unwrap().unwrap(), text);
        assert_eq!(java_text(&"é".repeat(40_000)).len(), 2 + 65_534);
    }
}
