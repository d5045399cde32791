"""Facts, faults and reports: the data that every other layer exchanges."""
