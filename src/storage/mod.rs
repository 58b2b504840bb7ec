//! The stores that resources come from, behind one interface.
