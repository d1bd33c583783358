"""Devices. Each turns a Plan into something that runs."""
