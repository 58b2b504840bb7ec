//! REST, pages and metrics.
