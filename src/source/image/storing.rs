//! What is stored of an image: its file, a smaller file, its pixels, or a row of a tensor.

use image::ImageEncoder;
use image::codecs::png::PngEncoder;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::decode::{self, Color, ImageFile, Pixels, Rect, Size, Target};
use crate::error::{Error, Result};
use crate::schema::{Column, DType, Kind, Layout};
use crate::source::{Request, Survey};

/// About how many times larger a photograph's pixels are than its file.
pub(in crate::source) const DECODED_WEIGHT: u64 = 8;

/// The settings of every image source.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(in crate::source) struct ImageEncoding {
    decode: bool,
    resize: Option<usize>,
    exif: bool,
    tensor: Option<TensorImage>,
}

/// The size, colour and layout of the image in a tensor's row.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct TensorImage {
    height: usize,
    width: usize,
    color: Color,
    layout: Option<Layout>,
}

impl TensorImage {
    fn of(shape: &[usize], layout: Option<Layout>) -> Result<Self> {
        let color = |channels| {
            [Color::Grey, Color::Rgb, Color::Rgba].into_iter().find(|it| it.channels() == channels)
        };
        let frame = |height, width, channels, layout| {
            color(channels).map(|color| Self { height, width, color, layout })
        };
        let candidates = match *shape {
            [height, width] => vec![frame(height, width, 1, None)],
            [a, b, c] => vec![frame(b, c, a, Some(Layout::Chw)), frame(a, b, c, Some(Layout::Hwc))],
            _ => Vec::new(),
        };
        let mut candidates =
            candidates.into_iter().flatten().filter(|it| layout.is_none() || it.layout == layout);
        match (candidates.next(), candidates.next()) {
            (Some(only), None) => only.size().checked().map(|_| only).map_err(Error::usage),
            (Some(_), _) => Err(Error::usage(format!(
                "either end of --shape {shape:?} could be the channels; add --layout chw or hwc"
            ))),
            (None, _) => Err(Error::usage(format!(
                "--shape {shape:?} is no image{}: give H,W for grey, or C,H,W or H,W,C with 1, 3 or 4 channels",
                layout.map_or_else(String::new, |layout| format!(" in --layout {layout}"))
            ))),
        }
    }

    fn size(self) -> Size {
        Size { width: self.width, height: self.height }
    }

    /// The centre crop of `image`, which is at least as large.
    fn centre_crop(self, image: &Pixels) -> Vec<u8> {
        let (size, channels) = (self.size(), image.channels);
        let (left, top) = ((image.width - size.width) / 2, (image.height - size.height) / 2);
        let mut cropped = vec![0; size.area() * channels];
        let target = Target::new(&mut cropped, size, channels, self.layout.unwrap_or(Layout::Hwc));
        decode::copy(image.view().crop(Rect { left, top, size }), target);
        cropped
    }
}

pub(super) fn image_column(name: &str) -> Column {
    Column { image: true, ..Column::new(name, Kind::Bytes, DType::U8, &[]) }
}

impl ImageEncoding {
    /// The settings from the options, or else from an earlier cache, and the column `data` that
    /// they give.
    pub(in crate::source) fn new(request: &Request<'_>) -> Result<(Self, Column)> {
        let options = request.options;
        let earlier = |name: &str| request.like.choices.get(name);
        let like = request.like_column("data").filter(|like| like.kind == Kind::Tensor);
        // For a source of labels, `shape` is theirs.
        let shape = options.shape.as_ref().or(like.map(|like| &like.shape));
        let shape = shape.filter(|_| !request.as_labels);
        let layout = options.layout.or(like.and_then(|like| like.layout));
        let tensor = shape.map(|shape| TensorImage::of(shape, layout)).transpose()?;
        let resize = options.resize.map(u64::from).or(earlier("resize").and_then(|it| it.as_u64()));
        let storing = Self {
            decode: options.decode || tensor.is_some() || earlier("decode").is_some(),
            resize: resize.map(|side| side as usize),
            exif: options.exif.unwrap_or(earlier("exif").is_none()),
            tensor,
        };
        let shortest = tensor.map_or(1, |frame| frame.height.min(frame.width));
        if let Some(side) = storing.resize.filter(|&side| side < shortest) {
            return Err(Error::usage(format!("--resize must be at least {shortest}, not {side}")));
        } else if options.layout.is_some() && tensor.is_none() {
            return Err(Error::usage("--layout orders the axes of a tensor, so it needs --shape"));
        } else if options.exif.is_some() && !storing.decodes() {
            return Err(Error::usage(
                "--exif needs --decode or --resize; an image that is stored as it is keeps its tag, \
                 and the Decode transform turns it",
            ));
        }
        let column = match (shape, tensor) {
            (Some(shape), Some(TensorImage { layout, .. })) => {
                Column { layout, ..Column::tensor("data", DType::U8, shape) }
            }
            _ => image_column("data"),
        };
        Ok((storing, column))
    }

    /// A survey to fill in, whose choices let `--like` and `--append` store images the same way.
    pub(in crate::source) fn survey(self) -> Survey {
        let choices = [
            self.decode.then(|| ("decode".into(), json!(true))),
            self.resize.map(|side| ("resize".into(), json!(side))),
            (!self.exif).then(|| ("exif".into(), json!(false))),
        ];
        let choices = choices.into_iter().flatten().collect();
        Survey { settings: json!(self), choices, ..Survey::default() }
    }

    pub(in crate::source) fn decodes(self) -> bool {
        self.decode || self.resize.is_some()
    }

    /// How many bytes a source's byte counts as when spans are cut and grouped.
    pub(in crate::source) fn weight(self) -> u64 {
        if self.decodes() { DECODED_WEIGHT } else { 1 }
    }

    pub(super) fn stores_pixels(self) -> bool {
        self.decode
    }

    pub(super) fn turns_upright(self) -> bool {
        self.exif
    }

    /// The size of every image, if they are a tensor.
    pub(super) fn tensor_size(self) -> Option<Size> {
        self.tensor.map(TensorImage::size)
    }

    pub(super) fn shrunk(self, size: Size) -> Size {
        let side = self.resize.filter(|&side| side < size.width.min(size.height));
        side.map_or(size, |side| size.with_shorter_side(side))
    }

    /// A rough upper bound on the bytes that [`Self::store`] adds.
    pub(in crate::source) fn growth(self, file: &[u8]) -> usize {
        let opened = self.decodes().then(|| ImageFile::open(file, false).ok()).flatten();
        opened.map_or(0, |image| self.shrunk(image.size()).area() * 3)
    }

    /// The bytes of the row that an image file becomes.
    pub(in crate::source) fn store(self, file: Vec<u8>) -> Result<Vec<u8>, String> {
        let opened = self.decodes().then(|| ImageFile::open(&file, self.exif)).transpose()?;
        let sizes = opened.map(|image| (image.size(), self.shrunk(image.size())));
        let Some((own, size)) = sizes.filter(|(own, size)| self.decode || own != size) else {
            return decode::check(&file).map(|()| file);
        };
        self.tensor.map_or(Ok(()), |frame| self.check_fit(own, size, frame.size()))?;
        let mut pixels = decode::pixels(&file, self.tensor.map(|frame| frame.color), self.exif)?;
        if size != own {
            pixels = pixels.resized(size.width, size.height)?;
        }
        match self.tensor {
            Some(frame) => Ok(frame.centre_crop(&pixels)),
            None if self.decode => Ok(pixels.to_stored()),
            None => encode(&pixels, file.starts_with(&[0xff, 0xd8])),
        }
    }

    fn check_fit(self, own: Size, shrunk: Size, wanted: Size) -> Result<(), String> {
        let covers = |size: Size| size.width >= wanted.width && size.height >= wanted.height;
        let hint = match self.resize {
            None if own == wanted => return Ok(()),
            Some(_) if covers(shrunk) => return Ok(()),
            _ if !covers(own) => {
                "ingest never enlarges, so leave out --shape, and resize on loading"
            }
            Some(_) => "--resize makes it smaller than that, so give a larger one",
            None => "add --resize N to shrink its shorter side to N and keep the middle",
        };
        Err(format!("the image is {own}, but --shape is {wanted}; {hint}"))
    }
}

/// Grey or RGB pixels as a JPEG or a PNG.
pub(super) fn encode(pixels: &Pixels, as_jpeg: bool) -> Result<Vec<u8>, String> {
    if as_jpeg {
        return decode::encode_jpeg(pixels);
    }
    let Pixels { width, height, channels, ref data } = *pixels;
    let kind = match channels {
        1 => image::ExtendedColorType::L8,
        _ => image::ExtendedColorType::Rgb8,
    };
    let mut file = Vec::new();
    let written = PngEncoder::new(&mut file).write_image(data, width as u32, height as u32, kind);
    written.map(|()| file).map_err(|problem| problem.to_string())
}
