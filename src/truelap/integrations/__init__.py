"""Adapters that run truelap inside other tools, one file for each."""
