//! fei-nn's worked examples, MXNet's table of last batches, and streams.

use ndarray::{Array2, array};
use rowmap::compat::{CSVIter, MetricList, Prediction, Preset, Stream};
use rowmap::metric::Metric;
use rowmap::{Tensor, Value};

fn p() -> Array2<f64> {
    array![[0.3, 0.7], [0.0, 1.0], [0.4, 0.6]]
}

#[track_caller]
fn check<'a>(mut preset: Preset, rows: impl Into<Tensor<'a>>, labels: &[i64], expected: f64) {
    preset.update(rows, labels, 0).unwrap();
    assert!((preset.compute() - expected).abs() < 1e-6 * expected.max(0.5), "{preset}");
}

#[test]
fn accuracy_is_a_percentage_of_the_labels_from_a_minimum_up() {
    let accuracy = |prediction| Preset::accuracy("train", prediction, 0.0);
    check(accuracy(Prediction::Argmax), &p(), &[0, 1, 1], 66.6667);
    check(accuracy(Prediction::ArgmaxAt(0)), p().t(), &[0, 1, 1], 66.6667);
    check(
        accuracy(Prediction::Argmax),
        &array![[0.5, 0.5], [0.2, 0.8], [0.9, 0.1]],
        &[0, -1, 1],
        50.0,
    );
    check(accuracy(Prediction::Threshold(0.5)), &array![0.5, 0.49, 0.9], &[1, 0, 1], 100.0);
    assert!(accuracy(Prediction::Argmax).compute().is_nan());
}

#[test]
fn cross_entropy_is_in_bits_with_an_epsilon() {
    let (ids, dense) = (|| Preset::cross_entropy("train"), || Preset::dense_cross_entropy("train"));
    check(ids(), &p(), &[0, 1, 1], 0.824615);
    check(ids(), &p(), &[0, -1, 1], 1.236930);
    check(ids(), &array![[0.0, 1.0]], &[0], 16.609640);
    check(ids(), &array![[0.0, 1.0]], &[1], -0.0000144);
    check(ids(), &array![[f64::NAN, 0.0], [0.0, 1.0]], &[-1, 0], 16.609640);
    check(dense(), &array![0.7, 0.2, 0.1], &[1, 0, 0], 0.329483);
    check(dense(), &array![0.7, 0.2, 0.1], &[1, -1, 0], 0.333270);
    assert!(ids().update(&p(), &array![0, 1, 2], 0).is_err());
}

#[test]
fn a_norm_is_of_each_whole_batch() {
    for (ord, together, apart) in [(2, 5.590170, 7.5), (1, 10.5, 10.5)] {
        check(Preset::norm("train", ord), &array![[3.0, 4.0], [6.0, 8.0]], &[0, 0], together);
        let mut norm = Preset::norm("train", ord);
        norm.update_unlabelled(&array![[3.0, 4.0]], 0).unwrap();
        check(norm, &array![[6.0, 8.0]], &[0], apart);
    }
}

#[test]
fn lists_print_every_member_and_keep_the_first_of_a_name() {
    let accuracy = Preset::accuracy("train", Prediction::Argmax, 0.0);
    let mut list = MetricList(vec![
        accuracy,
        Preset::norm("train", 1),
        Preset::cross_entropy("train").with_name("acc"),
    ]);
    list.update(&p(), &array![0, 1, 1], 0).unwrap();
    list.merge(&list.clone()).unwrap();
    assert_eq!(list.to_string(), "<train_acc: 66.6667> <train__L1: 1.0000> <train_acc: 0.8246> ");
    let names =
        Vec::from_iter(list.compute().into_iter().map(|(name, value)| (name, value.round())));
    assert_eq!(names, [("train_acc".into(), 67.0), ("train__L1".into(), 1.0)]);
}

#[test]
fn filler_carries_over_and_each_epoch_is_counted_beforehand() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("data.csv"), "1\n2\n3\n4\n").unwrap();
    let mut iter = CSVIter::new(folder.path().join("data.csv"), [1], 3)
        .cache_dir(folder.path())
        .open()
        .unwrap();
    let first = [([1.0, 2.0, 3.0], 0), ([4.0, 1.0, 2.0], 2)];
    for expected in [&first[..], &[([3.0, 4.0, 1.0], 1)], &[([2.0, 3.0, 4.0], 0)], &first] {
        assert_eq!(iter.batches(), expected.len());
        let epoch = iter.stream().map(|batch| {
            let batch = batch.unwrap();
            let [Value::Tensor(data)] = &batch.data[..] else { panic!("{batch:?}") };
            (<[f32; 3]>::try_from(data.as_slice().unwrap()).unwrap(), batch.pad)
        });
        assert_eq!(Vec::from_iter(epoch), expected);
    }
}

#[test]
fn streams_keep_their_count_and_size_without_reading() {
    let unread = Stream::new([1, 2, 3]).with_batch_size(8).map(|_| unreachable!());
    let pairs = unread.zip(Stream::new(["a", "b"])).take(5);
    assert_eq!((pairs.batches(), pairs.batch_size()), (Some(2), Some(8)));
    let [four, eight] = [4, 8].map(|size| Stream::new(1..4).with_batch_size(size));
    let pairs = four.zip(eight);
    assert_eq!(pairs.batch_size(), None);
    assert_eq!(pairs.fold(0, |sum, (a, b)| sum * 10 + a * b), 149);
}
