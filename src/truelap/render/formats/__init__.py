"""The output formats. Each lays out a document or a profile, and escapes users' text."""
