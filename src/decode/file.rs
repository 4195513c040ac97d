//! An image file of any format. Opening reads only its header; pixels are decoded on request.

use std::mem::swap;

use super::copy::in_layout;
#[cfg(feature = "image")]
use super::formats::{self, Other};
#[cfg(feature = "image")]
use super::header::Header;
#[cfg(feature = "image")]
use super::jpeg::{self, Jpeg};
use super::stored::{self, Stored};
use super::{Color, Rect, Size, View, color, image_buffer};
use crate::schema::Layout;

const UNKNOWN_FORMAT: &str = if cfg!(feature = "image") {
    "it is not a JPEG, PNG, WebP, BMP, GIF, TIFF or binary PGM, PPM or PAM image"
} else {
    "it is not stored pixels, and decoding needs rowmap's `image` feature"
};

/// Whether a file that begins with `head` claims to be a supported image. 32 bytes are enough.
pub(crate) fn is_image(head: &[u8]) -> bool {
    #[cfg(feature = "image")]
    if jpeg::recognises(head) || formats::recognise(head).is_some() {
        return true;
    }
    stored::recognises(head)
}

/// Fails unless `bytes` is a supported image, within the pixel limit and not truncated.
///
/// The pixels are decoded only if the file's ending does not show that it is complete.
pub(crate) fn check(bytes: &[u8]) -> Result<(), String> {
    let mut file = ImageFile::open(bytes, false)?;
    if !file.is_complete {
        file.codec.read(file.size.into(), &mut CodecBuffers::default())?;
    }
    Ok(())
}

/// Scratch buffers, reused across images.
#[derive(Default)]
pub(crate) struct Buffers {
    codec: CodecBuffers,
    interleaved: Vec<u8>,
    converted: Vec<u8>,
    reoriented: Vec<u8>,
}

#[derive(Default)]
struct CodecBuffers {
    pixels: Vec<u8>,
    #[cfg(feature = "image")]
    jpeg: jpeg::Scratch,
}

enum Codec<'a> {
    Tensor(View<'a>),
    Stored(Stored<'a>),
    #[cfg(feature = "image")]
    Jpeg(Jpeg<'a>),
    #[cfg(feature = "image")]
    Other(Other<'a>),
}

impl<'a> Codec<'a> {
    /// Grey or RGB, with or without alpha.
    fn read<'b>(&mut self, part: Rect, buffers: &'b mut CodecBuffers) -> Result<View<'b>, String>
    where
        'a: 'b,
    {
        let buffer = &mut buffers.pixels;
        match self {
            Self::Tensor(view) => Ok(view.crop(part)),
            Self::Stored(stored) => stored.read(part, buffer),
            #[cfg(feature = "image")]
            Self::Jpeg(jpeg) => {
                let scratch = &mut buffers.jpeg;
                catch_panic(move || jpeg.read(part, scratch, buffer))
            }
            #[cfg(feature = "image")]
            Self::Other(other) => catch_panic(move || other.read(part, buffer)),
        }
    }
}

/// Turns a decoder's panic on a damaged file into an error, so that it counts as a bad row.
#[cfg(feature = "image")]
pub(super) fn catch_panic<T>(decode: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(decode))
        .unwrap_or_else(|_| Err("the image file is damaged".into()))
}

/// The flips and the transposition that an EXIF orientation asks for, in the order applied.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Reorientation {
    flip_x: bool,
    flip_y: bool,
    transpose: bool,
}

pub(crate) struct ImageFile<'a> {
    codec: Codec<'a>,
    /// As stored.
    size: Size,
    is_grey: bool,
    is_complete: bool,
    reorientation: Reorientation,
}

impl<'a> ImageFile<'a> {
    /// With `exif`, the image is seen upright, as its orientation tag asks.
    #[cfg_attr(not(feature = "image"), expect(unused_variables))]
    pub(crate) fn open(bytes: &'a [u8], exif: bool) -> Result<Self, String> {
        if stored::recognises(bytes) {
            let stored = Stored::open(bytes)?;
            return Ok(Self::raw(stored.size, stored.channels, Codec::Stored(stored)));
        }
        #[cfg(feature = "image")]
        if jpeg::recognises(bytes) {
            let (jpeg, header) = catch_panic(|| Jpeg::open(bytes))?;
            return Self::encoded(Codec::Jpeg(jpeg), &header, exif);
        } else if let Some(format) = formats::recognise(bytes) {
            let (other, header) = catch_panic(|| Other::open(bytes, format))?;
            return Self::encoded(Codec::Other(other), &header, exif);
        }
        Err(if bytes.is_empty() { "it is empty, not an image" } else { UNKNOWN_FORMAT }.into())
    }

    /// Wraps a tensor of up to four channels, so that it can be converted to another [`Color`].
    pub(crate) fn from_view(view: View<'a>) -> Self {
        Self::raw(view.size, view.channels, Codec::Tensor(view))
    }

    fn raw(size: Size, channels: usize, codec: Codec<'a>) -> Self {
        Self {
            codec,
            size,
            is_grey: channels < 3,
            is_complete: true,
            reorientation: Reorientation::default(),
        }
    }

    #[cfg(feature = "image")]
    fn encoded(codec: Codec<'a>, header: &Header, exif: bool) -> Result<Self, String> {
        let &Header { size, is_grey, is_complete, orientation } = header;
        let any = |tags: [u8; 4]| exif && tags.contains(&orientation);
        let reorientation = Reorientation {
            flip_x: any([2, 3, 7, 8]),
            flip_y: any([3, 4, 6, 7]),
            transpose: any([5, 6, 7, 8]),
        };
        Ok(Self { codec, size: size.checked()?, is_grey, is_complete, reorientation })
    }

    pub(crate) fn size(&self) -> Size {
        self.reorientation.size(self.size)
    }

    pub(crate) fn reorientation(&self) -> Reorientation {
        self.reorientation
    }

    pub(crate) fn is_grey(&self) -> bool {
        self.is_grey
    }

    /// The pixels of `part`. Call it once.
    pub(crate) fn read<'b>(
        &mut self,
        part: Rect,
        color: Color,
        Buffers { codec, interleaved, converted, reoriented }: &'b mut Buffers,
    ) -> Result<View<'b>, String>
    where
        'a: 'b,
    {
        let channels = color.channels();
        let mut view = self.codec.read(self.reorientation.stored_part(part, self.size), codec)?;
        if view.channels == channels && self.reorientation == Reorientation::default() {
            return Ok(view);
        }
        view = in_layout(view, Layout::Hwc, interleaved)?;
        if view.channels != channels {
            let to = image_buffer(converted, view.size, channels)?;
            color::convert(view, color, to);
            view = View::new(to, view.size, channels, Layout::Hwc);
        }
        if self.reorientation != Reorientation::default() {
            let to = image_buffer(reoriented, part.size, channels)?;
            match color {
                Color::Grey => self.reorientation.apply::<1>(view, to),
                Color::Rgb => self.reorientation.apply::<3>(view, to),
                Color::Rgba => self.reorientation.apply::<4>(view, to),
            }
            view = View::new(to, part.size, channels, Layout::Hwc);
        }
        Ok(view)
    }
}

impl Reorientation {
    /// The upright size of a stored one, or the reverse.
    pub(crate) fn size(self, size: Size) -> Size {
        if self.transpose { size.transposed() } else { size }
    }

    /// Where a point of the stored image, whose size is `whole`, lies in the upright one.
    pub(crate) fn upright_point(self, [x, y]: [f64; 2], whole: Size) -> [f64; 2] {
        let x = if self.flip_x { whole.width as f64 - x } else { x };
        let y = if self.flip_y { whole.height as f64 - y } else { y };
        if self.transpose { [y, x] } else { [x, y] }
    }

    /// Where a part of the upright image lies in the stored one, whose size is `whole`.
    pub(crate) fn stored_part(self, mut part: Rect, whole: Size) -> Rect {
        if self.transpose {
            swap(&mut part.left, &mut part.top);
            part.size = part.size.transposed();
        }
        if self.flip_x {
            part.left = whole.width - part.left - part.size.width;
        }
        if self.flip_y {
            part.top = whole.height - part.top - part.size.height;
        }
        part
    }

    pub(super) fn apply<const CHANNELS: usize>(self, from: View<'_>, to: &mut [u8]) {
        let (Size { width, height }, to) = (from.size, to.as_chunks_mut::<CHANNELS>().0);
        let (across, down) = if self.transpose { (height, 1) } else { (1, width) };
        for y in 0..height {
            let row = from.row(if self.flip_y { height - 1 - y } else { y }).as_chunks().0;
            for x in 0..width {
                to[x * across + y * down] = row[if self.flip_x { width - 1 - x } else { x }];
            }
        }
    }
}
