//! The lines of MXNet's two text files, `.lst` and `.idx`.

use std::io::{BufRead, BufReader, Read};

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::error::{Error, Result};
use crate::source::SourceFile;

const MAX_LINE_BYTES: u64 = 64 << 20;

/// Gives `take` each line that is not blank, trimmed, with its number.
pub(super) fn each_line(
    file: &SourceFile,
    encoding: Option<&str>,
    mut take: impl FnMut(u64, &[u8]) -> Result<()>,
) -> Result<()> {
    let named = |name: &str| {
        let unknown = || Error::usage(format!("there is no encoding {name:?}"));
        Encoding::for_label(name.as_bytes()).ok_or_else(unknown)
    };
    let mut decoding = DecodeReaderBytesBuilder::new();
    decoding.encoding(encoding.map(named).transpose()?).utf8_passthru(true).strip_bom(true);
    let mut text = BufReader::new(decoding.bom_override(true).build(file.open()?));
    let (mut number, mut run) = (0, Vec::new());
    loop {
        run.clear();
        match text.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut run) {
            Ok(0) => return Ok(()),
            Ok(bytes) if (bytes as u64) < MAX_LINE_BYTES => {}
            Ok(_) => return Err(file.at().line(number + 1).error("the line is over 64 MiB long")),
            Err(error) => return Err(file.unreadable(error)),
        }
        // A carriage return by itself ends a line too.
        for line in run.trim_ascii_end().split(|&byte| byte == b'\r').map(<[u8]>::trim_ascii) {
            number += 1;
            if !line.is_empty() {
                take(number, line)?;
            }
        }
    }
}

/// The start of some text, quoted for a message.
pub(super) fn excerpt(text: &[u8]) -> String {
    const SHOWN: usize = 60;
    let more = if text.len() > SHOWN { "..." } else { "" };
    format!("{:?}{more}", String::from_utf8_lossy(&text[..text.len().min(SHOWN)]))
}
