"""The `com.microsoft` operators that onnxruntime's optimiser and quantiser leave in files."""
