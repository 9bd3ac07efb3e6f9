"""The sources that record which calls an accelerator ran and which fell back."""
