"""From decoded rows to ones that can be trusted: codes, outliers, kinds, pauses and grids."""
