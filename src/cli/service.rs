//! What both daemons need from their surroundings: logging, signals and systemd.
