"""What the GPU back ends share at compile time. `interface` says what a back end supplies."""
