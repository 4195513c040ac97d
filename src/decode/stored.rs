//! Binary PGM, PPM and PAM files: a short text header, then the pixels as they lie in memory.

use super::header::TRUNCATED;
use super::{Rect, Size, View, image_buffer};
use crate::schema::Layout;

pub(super) fn recognises(head: &[u8]) -> bool {
    matches!(head, [b'P', b'5'..=b'7', space, ..] if space.is_ascii_whitespace())
}

pub(super) fn header(Size { width, height }: Size, channels: usize) -> String {
    let kind = match channels {
        1 => return format!("P5\n{width} {height}\n255\n"),
        3 => return format!("P6\n{width} {height}\n255\n"),
        2 => "GRAYSCALE_ALPHA",
        _ => "RGB_ALPHA",
    };
    format!(
        "P7\nWIDTH {width}\nHEIGHT {height}\nDEPTH {channels}\nMAXVAL 255\nTUPLTYPE {kind}\nENDHDR\n"
    )
}

pub(super) struct Stored<'a> {
    pub(super) size: Size,
    pub(super) channels: usize,
    /// The header's MAXVAL: the sample of full brightness. Above 255, samples have two bytes.
    max_value: usize,
    samples: &'a [u8],
}

/// The unread rest of a header, as whitespace-separated tokens.
struct Tokens<'a>(&'a [u8]);

impl<'a> Tokens<'a> {
    /// The next token outside a comment. The one space after it is consumed too.
    fn token(&mut self) -> Option<&'a [u8]> {
        let mut rest = self.0.trim_ascii_start();
        while rest.starts_with(b"#") {
            rest = rest[rest.iter().position(|byte| b"\r\n".contains(byte))?..].trim_ascii_start();
        }
        let end = rest.iter().position(u8::is_ascii_whitespace)?;
        self.0 = &rest[end + 1..];
        Some(&rest[..end])
    }

    fn number(&mut self) -> Option<usize> {
        str::from_utf8(self.token()?).ok()?.parse().ok()
    }

    /// Width, height, channels and MAXVAL.
    fn header(&mut self) -> Option<[usize; 4]> {
        let channels = match self.token()? {
            b"P5" => 1,
            b"P6" => 3,
            _ => return self.named_fields(),
        };
        Some([self.number()?, self.number()?, channels, self.number()?])
    }

    fn named_fields(&mut self) -> Option<[usize; 4]> {
        let mut fields = [0; 4];
        loop {
            match self.token()? {
                b"WIDTH" => fields[0] = self.number()?,
                b"HEIGHT" => fields[1] = self.number()?,
                b"DEPTH" => fields[2] = self.number()?,
                b"MAXVAL" => fields[3] = self.number()?,
                b"ENDHDR" => return Some(fields),
                b"CMYK" => return None,
                _ => {}
            }
        }
    }
}

impl<'a> Stored<'a> {
    pub(super) fn open(bytes: &'a [u8]) -> Result<Self, String> {
        let mut tokens = Tokens(bytes);
        let Some([width, height, channels @ 1..=4, max_value @ 1..=65535]) = tokens.header() else {
            return Err("its PGM, PPM or PAM header is damaged or of an unsupported kind".into());
        };
        let size = Size { width, height }.checked()?;
        let len = size.area() * channels * if max_value > 255 { 2 } else { 1 };
        Ok(Self { size, channels, max_value, samples: tokens.0.get(..len).ok_or(TRUNCATED)? })
    }

    /// Fails if reading would scale the samples.
    pub(super) fn check_ids(&self) -> Result<(), &'static str> {
        let problem = "a PGM or PPM mask needs a MAXVAL of 255; save it as PNG";
        if self.max_value == 255 { Ok(()) } else { Err(problem) }
    }

    /// Samples of 0 to 255 are read in place, and others are scaled into `buffer`.
    pub(super) fn read<'b>(&self, part: Rect, buffer: &'b mut Vec<u8>) -> Result<View<'b>, String>
    where
        'a: 'b,
    {
        let samples = if self.max_value == 255 {
            self.samples
        } else {
            let scaled = image_buffer(buffer, self.size, self.channels)?;
            let samples = self.samples.chunks_exact(self.samples.len() / scaled.len());
            for (to, bytes) in scaled.iter_mut().zip(samples) {
                let sample = bytes.iter().fold(0, |high, &low| high << 8 | usize::from(low));
                *to = ((sample * 255 + self.max_value / 2) / self.max_value).min(255) as u8;
            }
            scaled
        };
        Ok(View::new(samples, self.size, self.channels, Layout::Hwc).crop(part))
    }
}
