"""Analysis in, tables out: no printing, no files, no knowledge of dialects."""
