//! Fair locks for processes and machines.
