//! `Dataset::map` gives the same shards however its parts are run, and computes no batch twice.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rowmap::{
    Batch, Dataset, Error, FunctionError, Map, MapOptions, MapPart, Rows, Writer, serde_json,
};

fn numbers(cache: &Path) -> Dataset {
    let mut writer = Writer::new(cache, &Default::default()).unwrap();
    writer.write([("n", &Vec::from_iter(0..100i64)[..])]).unwrap();
    writer.commit().unwrap().dataset
}

fn spell(batch: Batch) -> Result<[(&'static str, Rows<'static>); 3], FunctionError> {
    let n = batch.view::<i64>("n")?;
    Ok([
        ("twice", Rows::from(&n * 2)),
        ("text", Rows::text(n.iter().map(i64::to_string))),
        ("list", Rows::cells(n.iter().map(|&n| vec![n]))?),
    ])
}

#[test]
fn threads_and_parts_that_ran_elsewhere_give_one_cache() {
    let folder = tempfile::tempdir().unwrap();
    let (input, path) = (numbers(&folder.path().join("input")), |name| folder.path().join(name));
    let options = MapOptions::default().batch_size(16);
    let result = input.map(spell, path("one"), &options.clone().threads(1)).unwrap();
    assert_eq!(result.take(&[99]).unwrap().view::<i64>("twice").unwrap()[0], 198);
    assert_eq!(result.column("list").unwrap().to_string(), "ragged i64");
    input.map(spell, path("four"), &options.clone().threads(4)).unwrap();

    let map = Map::plan(&input, path("steps"), &options).unwrap();
    for part in map.parts().unwrap().iter().rev() {
        let sent: MapPart = serde_json::from_str(&serde_json::to_string(part).unwrap()).unwrap();
        assert!(map.collect(part).is_err());
        sent.run(&input, spell).unwrap();
        map.collect(part).unwrap();
    }
    map.commit().unwrap();
    let [one, four, steps] = ["one", "four", "steps"]
        .map(|name| std::fs::read(path(name).join("rowmap.index")).unwrap());
    assert!(one == four && one == steps);
}

#[test]
fn a_failure_names_its_rows_and_the_next_call_resumes() {
    let folder = tempfile::tempdir().unwrap();
    let (input, cache) = (numbers(&folder.path().join("input")), folder.path().join("cache"));
    let options = MapOptions::default().key("v1").batch_size(25).threads(1);
    let fail =
        |batch: Batch| if batch.indices()[0] == 50 { Err("no".into()) } else { spell(batch) };
    let error = input.map(fail, &cache, &options).unwrap_err();
    assert!(matches!(error, Error::Function { .. }));
    assert_eq!(error.to_string(), "the function failed on rows 50 to 74: no");

    let calls = AtomicU64::new(0);
    let count = |batch| (calls.fetch_add(1, Relaxed), spell(batch)).1;
    for _ in ["resumed", "fresh"] {
        assert_eq!(input.map(count, &cache, &options).unwrap().len(), 100);
        assert_eq!(calls.load(Relaxed), 2);
    }
    let other = Map::plan(&input, &cache, &options.key("v2")).unwrap();
    assert_eq!(other.stale(), Some("it was made with the key \"v1\""));
}
