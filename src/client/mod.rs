//! Submission, and the built-in ApplicationMaster.
