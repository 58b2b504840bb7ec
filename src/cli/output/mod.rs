//! Tables, JSON and text for terminals.
