//! What a writer's Arrow spool says of its fields, besides their types.

use arrow_schema::{DataType, Field as ArrowField, Metadata, Schema};

use super::Field;

const PLAIN_IDS_KEY: &str = "rowmap.plain_ids";
const TAKES_ANY_KEY: &str = "rowmap.takes_any";

/// The schema metadata that gives a program's values the classes of these Hugging Face features.
pub(crate) fn class_names_metadata(features: &str) -> Metadata {
    Metadata::new().with("huggingface", features).with(PLAIN_IDS_KEY, "true")
}

/// A field of text into which `--keep` has turned values of several kinds.
pub(crate) fn any_text_field(name: &str) -> ArrowField {
    ArrowField::new(name, DataType::LargeUtf8, true)
        .with_metadata(Metadata::new().with(TAKES_ANY_KEY, "true"))
}

pub(super) fn mark(schema: &Schema, fields: &mut [Field]) {
    let has_plain_ids = schema.metadata().get(PLAIN_IDS_KEY).is_some();
    let kept = schema.fields().iter().filter(|it| it.metadata().get(TAKES_ANY_KEY).is_some());
    let kept = Vec::from_iter(kept.map(|it| it.name()));
    for field in fields {
        // Release 1 gave these no names, so they get them only where no value changes by it.
        if has_plain_ids && !field.about.classes.is_empty() {
            field.inner_classes = std::mem::take(&mut field.about.classes);
        }
        field.takes_any |= kept.contains(&&field.name);
    }
}
