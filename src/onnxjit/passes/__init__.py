"""From a graph to a Plan. Nothing here knows a device."""
