"""The sections of a profile's report, as blocks that any format can lay out."""
