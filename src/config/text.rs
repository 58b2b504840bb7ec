//! The text of a configuration file, however it was saved.

use std::io::Read;
use std::path::Path;

use encoding_rs::UTF_8;
use quick_xml::encoding::detect_encoding;

use super::{ConfigError, Origin};

const MAX_FILE_BYTES: u64 = 16 << 20;

/// For the files that are not site files.
pub fn read_text(path: &Path) -> Result<String, ConfigError> {
    decode(path, &read_or_explain(path)?)
}

pub fn read_or_explain(path: &Path) -> Result<Vec<u8>, ConfigError> {
    read_bytes(path).map_err(|error| ConfigError::Unreadable {
        path: path.to_owned(),
        problem: format!("cannot read this file: {error}"),
    })
}

pub fn read_bytes(path: &Path) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(std::io::Error::other(format!("it is over {} MB", MAX_FILE_BYTES >> 20)));
    }
    Ok(bytes)
}

/// A byte-order mark wins over the declaration, which editors do not update.
pub fn decode(path: &Path, bytes: &[u8]) -> Result<String, ConfigError> {
    let declared = xmldecl::parse(bytes.trim_ascii_start());
    let encoding = declared.or(detect_encoding(bytes).map(|found| found.encoding()));
    let (text, encoding, is_damaged) = encoding.unwrap_or(UTF_8).decode(bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    // No text holds a NUL: it shows that the encoding is another.
    let Some(at) = text.find(|c| c == '\0' || is_damaged && c == char::REPLACEMENT_CHARACTER)
    else {
        return Ok(text);
    };
    let line = text[..at].matches('\n').count() as u32 + 1;
    let problem = format!(
        "this line is not valid {}; save the file as UTF-8, or name its encoding in \
         <?xml version=\"1.0\" encoding=\"...\"?>",
        encoding.name()
    );
    Err(ConfigError::Malformed { origin: Origin::File { path: path.into(), line }, problem })
}
