//! Adding columns to a cache's rows, and dropping them. No shard of the cache is rewritten.

mod add;
mod drop;
mod inputs;
mod job;
mod kept;
mod options;
mod recipe;
mod request;

pub use add::AddedColumns;
pub use drop::DropColumnsOptions;
pub use job::{AddColumns, WithColumns};
pub(super) use kept::kept_groups;
pub use options::AddColumnsOptions;
