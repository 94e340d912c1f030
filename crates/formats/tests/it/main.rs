//! Files and change events, through the public interface.

mod changed_files;
mod debezium;
