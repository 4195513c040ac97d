//! A `Lambda` gives its closure's rows to the steps after it, and a batch has their type.

use std::error::Error as _;

use rowmap::transform::{Lambda, PadSequence, Row, Views};
use rowmap::{DType, Error, LoaderOptions, Tensor};

use crate::common;

#[test]
fn its_rows_are_padded_and_its_failure_names_the_row() {
    let (_folder, dataset) = common::counting(4);
    let repeated = Lambda::new(|row| {
        let Row::Array(number) = row else { return Err("no array".into()) };
        match number.as_slice::<i32>()?[0] {
            3 => Err("three".into()),
            count => Ok(Row::Array(Tensor::from(&vec![7u8; count as usize][..])).into_owned()),
        }
    });
    let views = Views::default().view("padded", [PadSequence::new(1).into()]);
    let options = LoaderOptions::new(3).transform("data", [repeated.into(), views.into()]);
    let loader = dataset.loader(&options).unwrap();
    let mut batches = loader.iter();
    let first = batches.next().unwrap().unwrap();
    assert_eq!(first.tensor("padded").unwrap().as_bytes(), [1, 1, 7, 1, 7, 7]);
    assert_eq!((first.columns()[0].dtype, &first.columns()[0].shape[..]), (DType::U8, &[2][..]));
    let error = batches.next().unwrap().unwrap_err();
    assert!(matches!(error, Error::Row { row: 3, .. }), "{error}");
    assert_eq!(error.source().unwrap().to_string(), "three");
}
