//! Nested rows go into a cache and come out as items, and no forged shard makes reading them panic.

use rowmap::{
    ChecksumOptions, IngestOptions, Item, Kind, Nested, OpenOptions, Result, StoreKind, Value,
    Writer,
};

use crate::forge::{self, Forgery, STORES};

#[test]
fn each_write_may_bring_other_keys() -> Result<()> {
    let chats = [
        r#"[{"role":"user","content":"Two plus two?"},{"role":"bot","content":4}]"#,
        "null",
        r#"[{"role":"bot","weight":0.5,"calls":[{"n":123456789012345678901234567890}]}]"#,
        "[]",
    ];
    for store in [StoreKind::Arrow, StoreKind::Parquet] {
        let folder = tempfile::tempdir().unwrap();
        let mut writer = Writer::new(folder.path(), &IngestOptions::default().store(store))?;
        for chat in chats {
            writer.write([("chat", Nested::from_json([chat])?)])?;
        }
        let batch = writer.commit()?.dataset.take(&[0, 1, 2, 3])?;
        assert_eq!(batch.columns()[0].kind, Kind::Nested);
        assert_eq!(batch.nulls("chat")?, Some(&[false, true, false, false][..]));
        let Value::Nested(rows) = batch.get("chat")? else { panic!("it is not nested") };
        assert_eq!(Vec::from_iter(rows.iter().map(|row| row.to_string())), chats);
        let contents = rows.iter().flat_map(Item::items).map(|turn| turn.get("content"));
        assert!(contents.eq([Some(Item::Text("Two plus two?")), Some(Item::Int(4)), None]));
    }
    assert!(Nested::from_json(["[1", "2"]).is_err());
    Ok(())
}

#[test]
fn golden_caches_still_open() {
    let listed = std::fs::read_to_string(forge::golden_nested().join("checksum.txt")).unwrap();
    for store in STORES {
        let cache = forge::copy_of(&forge::golden_nested().join(store));
        let dataset = rowmap::open(cache.path()).unwrap();
        assert_eq!(dataset.checksum(&ChecksumOptions::default()).unwrap().digest, listed.trim());
    }
}

#[test]
fn a_forged_tree_is_refused_or_read() {
    for store in STORES {
        let mut forgery = Forgery::nested(store);
        let (head, mut refused) = (forgery.head.clone(), 0);
        // Low bytes make lengths and places that are nearly right.
        for at in (64..head.len()).step_by(5) {
            forgery.head.clone_from(&head);
            forgery.head[at] ^= if at % 2 == 0 { 1 } else { 64 };
            forgery.write_shard();
            forgery.write_index();
            let read = OpenOptions::default().open(forgery.path()).and_then(|it| it.head(8));
            refused += usize::from(read.is_err());
        }
        assert!(refused > head.len() / 10, "{refused} of {}", head.len() / 5);
    }
}

#[test]
fn the_index_must_name_the_feature() {
    let mut forgery = Forgery::nested("arrow");
    forgery.index["features"]["read"] = serde_json::json!([]);
    forgery.write_index();
    assert!(rowmap::open(forgery.path()).unwrap_err().to_string().contains("feature"));
}
