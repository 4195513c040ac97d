//! A dataset's columns in a form that views and batches share, however many classes they name.

use std::collections::HashMap;
use std::fmt;
use std::ops::{Deref, Index};
use std::sync::Arc;

use once_cell::race::OnceBox;

use super::Column;
use crate::error::{Error, Result};

/// A list of names, which finds one in constant time.
#[derive(Default)]
pub struct Names {
    list: Vec<String>,
    places: OnceBox<HashMap<String, usize>>,
}

impl Names {
    pub(crate) fn new(list: Vec<String>) -> Self {
        Self { list, places: OnceBox::new() }
    }

    /// The last place that has this name.
    pub fn find(&self, name: &str) -> Option<usize> {
        if self.list.len() <= 16 {
            return self.list.iter().rposition(|it| it == name);
        }
        let places = || Box::new(self.list.iter().cloned().zip(0..).collect());
        self.places.get_or_init(places).get(name).copied()
    }
}

impl Deref for Names {
    type Target = [String];

    fn deref(&self) -> &[String] {
        &self.list
    }
}

/// A [`Column`] whose clones share its lists of names.
#[derive(Clone)]
#[non_exhaustive]
pub struct SharedColumn {
    /// The column, with no fields and no classes.
    pub bare: Column,
    /// Its fields.
    pub fields: Arc<Names>,
    /// Its classes.
    pub classes: Arc<Names>,
    /// Whether it was added to its cache, and no view has selected it by name.
    pub(crate) is_added: bool,
}

impl SharedColumn {
    pub(crate) fn new(mut bare: Column) -> Self {
        let [fields, classes] = [&mut bare.fields, &mut bare.classes]
            .map(|list| Arc::new(Names::new(std::mem::take(list))));
        Self { bare, fields, classes, is_added: false }
    }

    fn to_column(&self) -> Column {
        Column { fields: self.fields.to_vec(), classes: self.classes.to_vec(), ..self.bare.clone() }
    }

    /// As [`Column::expect_same`], with no look at names that the two share.
    pub(crate) fn expect_same(&self, other: &Self) -> Result<()> {
        let same = |a: &Arc<Names>, b: &Arc<Names>| Arc::ptr_eq(a, b) || a.list == b.list;
        if same(&self.fields, &other.fields) && same(&self.classes, &other.classes) {
            return self.bare.expect_same(&other.bare);
        }
        self.to_column().expect_same(&other.to_column())
    }
}

/// A list of columns. Indexing it gives a column with no fields and no classes.
pub(crate) struct Schema {
    shared: Vec<Arc<SharedColumn>>,
    names: OnceBox<Names>,
    whole: OnceBox<Vec<Column>>,
}

impl Schema {
    pub(crate) fn new(shared: impl IntoIterator<Item = Arc<SharedColumn>>) -> Arc<Self> {
        let shared = shared.into_iter().collect();
        Arc::new(Self { shared, names: OnceBox::new(), whole: OnceBox::new() })
    }

    pub(crate) fn of(columns: &[Column]) -> Arc<Self> {
        Self::new(columns.iter().cloned().map(SharedColumn::new).map(Arc::new))
    }

    /// Fails if the columns break a rule of the format, as two of one name do.
    pub(crate) fn check(&self) -> Result<()> {
        Column::check_each(self.iter()).map_err(Error::usage)
    }

    pub(crate) fn len(&self) -> usize {
        self.shared.len()
    }

    pub(crate) fn shared(&self) -> &[Arc<SharedColumn>] {
        &self.shared
    }

    /// The columns, with no fields and no classes.
    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = &Column> {
        self.shared.iter().map(|column| &column.bare)
    }

    /// The columns with their fields and classes, which the first call copies.
    pub(crate) fn whole(&self) -> &[Column] {
        self.whole.get_or_init(|| Box::new(self.shared.iter().map(|it| it.to_column()).collect()))
    }

    pub(crate) fn names(&self) -> &Names {
        let names = || Box::new(Names::new(self.iter().map(|it| it.name.clone()).collect()));
        self.names.get_or_init(names)
    }

    /// Finds a column by name.
    pub(crate) fn position(&self, name: &str) -> Result<usize> {
        let missing = || Error::NoColumn { name: name.into(), known: self.names().to_vec() };
        self.names().find(name).ok_or_else(missing)
    }
}

impl Index<usize> for Schema {
    type Output = Column;

    fn index(&self, at: usize) -> &Column {
        &self.shared[at].bare
    }
}

impl PartialEq for Schema {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other) || self.whole() == other.whole()
    }
}

impl fmt::Debug for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.whole().fmt(f)
    }
}
