"""One executor for every GPU back end. `driver` says what it needs from a device."""
