"""Running compiled programs. A warm start needs nothing else, so nothing here imports the compiler."""
