//! The metrics, with their options set, give fei-nn's published conventions.

use ndarray::{Array2, array};
use rowmap::Tensor;
use rowmap::metric::{Accuracy, BinaryCrossEntropy, CrossEntropy, Metric, Norm};

fn p() -> Array2<f64> {
    array![[0.3, 0.7], [0.0, 1.0], [0.4, 0.6]]
}

#[track_caller]
fn expect<'a>(
    mut metric: impl Metric<Output = f64>,
    predictions: impl Into<Tensor<'a>>,
    labels: impl Into<Tensor<'a>>,
    expected: f64,
) {
    metric.update(predictions, labels, 0).unwrap();
    assert!((metric.compute() - expected).abs() < 5e-7, "{} for {expected}", metric.compute());
}

#[test]
fn accuracy() {
    expect(Accuracy::default(), &p(), &array![0, 1, 1], 0.666667);
    let tied = array![[0.5, 0.5], [0.2, 0.8], [0.9, 0.1]];
    expect(Accuracy::default().ignore_below(0.0), &tied, &array![0, -1, 1], 0.5);
    expect(Accuracy::default().threshold(0.5), &array![0.5, 0.49, 0.9], &array![1, 0, 1], 1.0);
}

#[test]
fn norms_do_not_depend_on_the_batch() {
    let rows = array![[3.0, 4.0], [6.0, 8.0]];
    for (ord, expected) in [(2, 7.5), (1, 10.5)] {
        let (mut whole, mut apart) = (Norm::default().ord(ord), Norm::default().ord(ord));
        whole.update_unlabelled(&rows, 0).unwrap();
        for row in rows.axis_chunks_iter(ndarray::Axis(0), 1) {
            apart.update_unlabelled(row, 0).unwrap();
        }
        assert_eq!([whole.compute(), apart.compute()], [expected; 2]);
    }
}

#[test]
fn cross_entropy_of_ids() {
    let bits = || CrossEntropy::default().base(2.0).epsilon(1e-5).ignore_below(0.0);
    expect(bits(), &p(), &array![0, 1, 1], 0.824615);
    expect(CrossEntropy::default(), &p(), &array![0, 1, 1], 0.571599);
    expect(bits(), &p(), &array![0, -1, 1], 1.236930);
    expect(bits(), &array![[0f32, 1.0]], &array![0f32], 16.609640);
    expect(bits(), &array![[0f32, 1.0]], &array![1f32], -0.0000144);
}

#[test]
fn cross_entropy_of_elements() {
    let bits = || BinaryCrossEntropy::default().base(2.0).epsilon(1e-5).ignore_below(0.0);
    expect(bits(), &array![0.7, 0.2, 0.1], &array![1, 0, 0], 0.329483);
    expect(bits(), &array![0.7, 0.2, 0.1], &array![1, -1, 0], 0.333270);
}
