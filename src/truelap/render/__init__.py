"""Turns results into text, pages, pictures and exported traces. It computes no figures."""
