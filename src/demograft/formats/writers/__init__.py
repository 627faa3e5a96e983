"""Writing a table in the formats of other tools. Each `write` takes `rows.Exported`."""
