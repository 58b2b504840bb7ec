//! Keys of localization.

keys! {}
