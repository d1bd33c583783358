"""The CPU back end. A warm start imports `targets` alone, so this file imports nothing."""
