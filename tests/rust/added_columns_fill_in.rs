//! Under one key, each row of an added column is computed once.

use std::sync::Mutex;

use rowmap::transform::Transform;
use rowmap::{AddColumnsOptions, Batch, DType, Result, Rows, Value, Writer};

#[test]
fn from_a_closure_and_from_values() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let mut writer = Writer::new(folder.path(), &Default::default())?;
    writer.write([("x", &[10u8, 11, 12, 13, 14][..])])?;
    let (dataset, seen) = (writer.commit()?.dataset, Mutex::new(Vec::new()));
    let halve = |batch: Batch| {
        seen.lock().unwrap().extend_from_slice(&batch.indices());
        Ok([("half", &batch.view::<f32>("x")? / 2.0)])
    };
    let options = AddColumnsOptions::default().key("half").batch_size(2).threads(1);
    let options = options.transform("x", [Transform::Cast(DType::F32)]);
    let view = dataset.subset([3, 1])?.add_columns(halve, &options)?.dataset;
    assert_eq!(view.head(2)?.view::<f32>("half")?.as_slice(), Some(&[6.5, 5.5][..]));
    let rows = rowmap::open(folder.path())?.head(5)?;
    assert_eq!(rows.nulls("half")?, Some(&[true, false, true, false, true][..]));

    let fresh = dataset.add_columns(halve, &options)?.dataset.add_columns(halve, &options)?;
    assert!(fresh.warnings.is_empty());
    let whole = fresh.dataset;
    assert_eq!(*seen.lock().unwrap(), [0, 1, 0, 2, 4]);
    assert_eq!(
        whole.head(5)?.view::<f32>("half")?.as_slice(),
        Some(&[5.0, 5.5, 6.0, 6.5, 7.0][..])
    );

    let again = dataset.add_columns(halve, &options.key("another"))?;
    assert_eq!(again.warnings, [r#""half" was replaced, since it was made with the key "half""#]);

    let options = AddColumnsOptions::default().key("names");
    whole.range(1..3)?.add_values([("name", Rows::text(["b", "c"]))], &options)?;
    let whole = whole.add_values([("name", Rows::text(["a", "?", "?", "d", "e"]))], &options)?;
    let whole = whole.dataset.drop_columns(&["half"], &Default::default())?;
    assert_eq!(Vec::from_iter(whole.columns().iter().map(|it| &it.name)), ["x", "name"]);
    let rows = whole.head(5)?;
    let Value::Text(names) = rows.get("name")? else { panic!("it is not text") };
    assert_eq!(String::from_iter((0..5).filter_map(|row| names.get(row))), "abcde");
    Ok(())
}
