"""`cntklite init DATA --label COLUMN`, which writes a config that learns one column of a table from the others."""
