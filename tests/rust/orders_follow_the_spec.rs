//! The orders in format-spec.md's test vectors. Python's tests check all of its vectors; these run
//! on every processor that the Rust tests do.

use rowmap::{Dataset, LoaderOptions, Shuffle};
use serde_json::{Map, Value};

use crate::common::counting;

/// `seed=0, weights=[1, 2]` as JSON.
fn parameters(text: &str) -> Map<String, Value> {
    let mut json = String::from("{");
    for word in text.trim_matches('`').split(' ') {
        match word.split_once('=') {
            Some((name, value)) => json += &format!("{name:?}:{value}"),
            None => json += word,
        }
    }
    serde_json::from_str(&(json + "}")).unwrap()
}

fn first_rows(
    dataset: &Dataset,
    order: &str,
    mut given: Map<String, Value>,
    count: usize,
) -> Vec<u64> {
    let epoch = given.remove("epoch").unwrap().as_u64().unwrap();
    let mut options: LoaderOptions = serde_json::from_value(given.into()).unwrap();
    options.batch_size = count;
    options.shuffle = match order {
        "shuffled" => Shuffle::Whole,
        "weighted" => Shuffle::Off,
        other => other.parse().unwrap(),
    };
    let loader = dataset.loader(&options).unwrap();
    loader.set_epoch(epoch);
    loader.iter().next().unwrap().unwrap().indices().into()
}

#[test]
fn the_golden_orders() {
    let (_folder, some) = counting(100);
    let mut checked = 0;
    for line in include_str!("../../format-spec.md").lines() {
        let cells = Vec::from_iter(line.split('|').map(str::trim));
        let ["", order, rows, given, golden, ""] = cells[..] else { continue };
        let Ok(rows) = rows.parse::<u64>() else { continue };
        if !["shuffled", "block", "sticky", "weighted", "split", "mix"].contains(&order) {
            continue;
        }
        let golden = Vec::from_iter(golden.split(' ').map(|row| row.parse::<u64>().unwrap()));
        let given = parameters(given);
        let numbers = |name: &str| serde_json::from_value::<Vec<f64>>(given[name].clone()).unwrap();
        let found = match order {
            "split" => {
                let (all, seed) = (some.range(0..rows).unwrap(), given["seed"].as_u64().unwrap());
                all.split(&numbers("fractions"), seed, None).unwrap()[0].source_rows().unwrap()
            }
            "mix" => {
                let cut = numbers("sizes")[0] as u64;
                let parts = [0..cut, cut..rows].map(|part| some.range(part).unwrap());
                let mixed = rowmap::mix(&parts, &numbers("proportions"), None).unwrap();
                let batch = mixed.slice(0..golden.len() as u64).unwrap();
                batch.view::<i32>("data").unwrap().iter().map(|&row| row as u64).collect()
            }
            _ => {
                let all = rowmap::mix(std::slice::from_ref(&some), &[1.0], Some(rows)).unwrap();
                first_rows(&all, order, given.clone(), golden.len())
            }
        };
        assert_eq!(found, golden, "{line}");
        checked += 1;
    }
    assert!(checked >= 18, "only {checked} vectors were found");
}
